title: Python models
base: python
examples:
  python-syntax:
    mistake: {edit: {ranker/1/model.py: ["requests):", "requests)"]}}

  code-not-checked:
    valid:
      edit:
        ranker/1/model.py:
          - ["import ", "from pathlib import Path\n\nimport "]
          - ["\nclass ", "WORDS = Path(__file__).with_name(\"words.txt\").read_text()\n\n\nclass "]
      write: {ranker/1/words.txt: "<9,000,000 bytes>"}
    mistake:
      edit: {ranker/1/model.py: ['Path(__file__).with_name("words.txt").read_text()', '"<9,000,000 bytes>"']}
      remove: [ranker/1/words.txt]

  missing-class:
    mistake: {edit: {ranker/1/model.py: [TritonPythonModel, Ranker]}}

  missing-execute:
    mistake: {edit: {ranker/1/model.py: [execute, predict]}}

  method-signature:
    valid: {edit: {ranker/1/model.py: ["    def ", "    def initialize(self, args):\n        self.scale = 2\n\n    def "]}}
    mistake: {edit: {ranker/1/model.py: ["self, args", self]}}

  missing-env:
    base: environment
    mistake: {move: {ranker/env.tar.gz: ranker/1/env.tar.gz}}

  misspelled-env-path:
    base: environment
    mistake: {edit: {ranker/config.pbtxt: [$$TRITON, $TRITON]}}

  env-outside-model:
    base: environment
    mistake:
      edit: {ranker/config.pbtxt: [$$TRITON_MODEL_DIRECTORY, /home/alex]}
      remove: [ranker/env.tar.gz]

  invalid-env:
    base: environment
    valid: {target: "25.09"}
    mistake: {edit: {ranker/env.tar.gz: ["bin/activate\n", ""]}}
    note: Create the archive with conda-pack, which adds `bin/activate`.

  env-mismatch:
    base: environment
    valid: {target: "25.09"}
    mistake: {edit: {ranker/env.tar.gz: [[3.12/os, 3.10/os], [3.12/site, 3.10/site]]}}
    note: Create the environment with Python 3.12, and pack it again.

  missing-package:
    base: environment
    valid:
      append: {ranker/env.tar.gz: lib/python3.12/site-packages/torch/__init__.py}
      edit: {ranker/1/model.py: ["import ", "import torch\nimport "]}
      target: "25.09"
    mistake: {edit: {ranker/env.tar.gz: ["lib/python3.12/site-packages/torch/__init__.py\n", ""]}}
    note: Install `torch` in the environment, and pack it again.
