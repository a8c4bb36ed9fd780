title: Config syntax
base: python
examples:
  syntax-error:
    mistake: {edit: {ranker/config.pbtxt: ['backend: "python"', 'backend "python"']}}

  stray-character:
    valid: {edit: {ranker/config.pbtxt: ["input {", "# Four features per item.\ninput {"]}}
    mistake: {edit: {ranker/config.pbtxt: ["#", "//"]}}

  unclosed-bracket:
    valid: {append: {ranker/config.pbtxt: "instance_group { count: 2 }"}}
    mistake: {edit: {ranker/config.pbtxt: ["count: 2 }", "count: 2"]}}

  trailing-comma:
    mistake: {edit: {ranker/config.pbtxt: ["[4] }\noutput", "[4,] }\noutput"]}}

  config-too-large:
    valid:
      append: {ranker/config.pbtxt: 'parameters { key: "vocabulary" value { string_value: "vocabulary.txt" } }'}
      write: {ranker/vocabulary.txt: "<2,000,000 bytes>"}
    mistake:
      edit: {ranker/config.pbtxt: [vocabulary.txt, "<2,000,000 bytes>"]}
      remove: [ranker/vocabulary.txt]
    note: Store the data in a file, and read that file in the model's code.

  config-too-deep:
    mistake:
      append:
        ranker/config.pbtxt: "parameters {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {a {"
