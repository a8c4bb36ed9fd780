title: Manifests and signed models
base: signed
examples:
  invalid-manifest:
    base: built-onnx
    mistake: {edit: {ranker/tritonbuild.json: ["{", "<<<<<<< HEAD\n{"]}}
    intro: In this example, a merge conflict left a marker in the file.
    note: Restore the file from version control.

  missing-manifest:
    intro: The folder `_tritonbuild` marks a model as signed.
    mistake: {remove: [ranker/tritonbuild.json]}

  file-changed:
    mistake: {append: {ranker/config.pbtxt: "instance_group { count: 2 }"}}
    intro: This is an error for a signed model, as in this example, and a warning for any other model.
    note: Undo the edit, or run `tritonbuild sign models` to keep it.

  file-removed:
    mistake: {remove: [ranker/1/spec.pkl]}

  file-added:
    mistake: {write: {ranker/1/debug.py: ""}}
