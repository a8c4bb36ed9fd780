site_name: tritonbuild
site_description: Build, check, serve and deploy models for NVIDIA Triton Inference Server.
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  navigation_depth: 3

markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3

nav:
  - index.md
  - tutorial.md
  - How-to guides:
      - how-to/export-a-model.md
      - how-to/serve-a-hugging-face-model.md
      - how-to/serve-a-vision-model.md
      - how-to/classify-without-training.md
      - how-to/transcribe-speech.md
      - how-to/generate-text.md
      - how-to/serve-a-tabular-model.md
      - how-to/serve-an-mlflow-model.md
      - how-to/serve-python-code.md
      - how-to/keep-state-between-requests.md
      - how-to/pack-an-environment.md
      - how-to/build-a-pipeline.md
      - how-to/reduce-precision.md
      - how-to/use-tensorrt.md
      - how-to/run-a-server.md
      - how-to/call-a-model.md
      - how-to/use-table-files.md
      - how-to/use-the-gateway.md
      - how-to/handle-overload.md
      - how-to/check-a-repository.md
      - how-to/measure-and-tune.md
      - how-to/manage-a-project.md
      - how-to/compare-models.md
      - how-to/build-in-ci.md
      - how-to/manage-signing-keys.md
      - how-to/build-an-image.md
      - how-to/deploy-to-kubernetes.md
      - how-to/deploy-to-sagemaker.md
      - how-to/deploy-with-djl.md
      - how-to/migrate.md
      - how-to/extend-tritonbuild.md
  - Reference:
      - reference/cli.md
      - reference/api.md
      - reference/api-kubernetes.md
      - reference/api-sagemaker.md
      - reference/api-djl.md
      - reference/project-file.md
      - reference/gateway.md
      - reference/findings.md
      - reference/values.md
      - reference/configuration.md
      - reference/format.md
      - reference/limits.md
      - reference/benchmarks.md
  - Explanations:
      - explanation/parity.md
      - explanation/batching.md
      - explanation/signing.md
      - explanation/runtimes.md
      - explanation/optimization.md
      - explanation/architecture.md
  - troubleshooting.md
  - glossary.md
