title: Repository layout
base: onnx
examples:
  not-a-repository:
    mistake: {path: models/ranker}

  empty-repository:
    mistake: {remove: [ranker]}

  nested-repository:
    mistake: {move: {ranker: export/ranker}}

  stray-folder:
    mistake: {write: {.ipynb_checkpoints/notes.ipynb: ""}}

  unreadable-file:
    mistake: {unreadable: ranker/config.pbtxt}
    note: Run `chmod -R a+rX models/ranker`.

  no-version:
    mistake: {move: {ranker/1/model.onnx: ranker/model.onnx}}

  misnamed-version:
    valid: {write: {ranker/2/model.py: "from ranker_v2 import TritonPythonModel"}}
    base: python
    mistake: {move: {ranker/2: ranker/v2}}

  empty-version:
    base: ensemble
    mistake: {move: {pipeline/1/.keep: pipeline/1/}}

  no-version-chosen:
    base: python
    valid: {append: {ranker/config.pbtxt: "version_policy { specific { versions: [1] } }"}}
    mistake: {edit: {ranker/config.pbtxt: ["versions: [1]", "versions: [2]"]}}

  missing-version:
    base: python
    valid: {append: {ranker/config.pbtxt: "version_policy { specific { versions: [1] } }"}}
    mistake: {edit: {ranker/config.pbtxt: ["versions: [1]", "versions: [1, 2]"]}}

  missing-model-file:
    mistake: {move: {ranker/1/model.onnx: ranker/1/ranker.onnx}}

  missing-label-file:
    base: python
    valid:
      write: {ranker/labels.txt: "a\nb\nc\nd\n"}
      edit: {ranker/config.pbtxt: ['name: "y"', 'name: "y" label_filename: "labels.txt"']}
    mistake: {move: {ranker/labels.txt: ranker/1/labels.txt}}

  lfs-pointer:
    valid:
      write: {ranker/1/model.pt: "<48,000 bytes>", ranker/config.pbtxt: 'backend: "pytorch"'}
      remove: [ranker/1/model.onnx]
    mistake:
      write:
        ranker/1/model.pt: |
          version https://git-lfs.github.com/spec/v1
          oid sha256:4d7a214614ab2935c943f9e0ff69d22eadbb8f32b1258daaa5e2ca24d17e2393
          size 48000
    note: Run `git lfs pull`, which replaces the pointer with the file.
