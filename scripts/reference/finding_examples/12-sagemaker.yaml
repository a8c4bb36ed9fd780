title: SageMaker
base: python
examples:
  sagemaker-default-model:
    valid: {path: model.tar.gz}
    mistake:
      write:
        old_ranker/config.pbtxt: 'backend: "python"'
        old_ranker/1/model.py: from legacy import TritonPythonModel
    note: >-
      Remove the models that you do not serve. If you need all of them, set the variable and use
      `--ignore sagemaker-default-model`, because `check` cannot see the container's environment.

  sagemaker-decoupled:
    valid: {path: model.tar.gz}
    mistake: {append: {ranker/config.pbtxt: "model_transaction_policy { decoupled: true }"}}
    note: If the model needs only one response for each request, return the responses from `execute` and remove the policy.

  sagemaker-shared-memory:
    valid:
      append: {ranker/config.pbtxt: "instance_group { count: 4 }"}
      path: model.tar.gz
    mistake: {edit: {ranker/config.pbtxt: ["count: 4", "count: 8"]}}
    show: [ranker/config.pbtxt]
