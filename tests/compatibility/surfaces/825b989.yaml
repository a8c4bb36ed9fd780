# Written by public_surface.py, and never edited. A name without a module is a type that is only returned.
tritonbuild.AsyncClient:
  is: class
  takes: [url, name='model', '*', version=None, timeout=300.0, headers=None, ca_cert=None, client_cert=None, client_key=None,
    stream_url=None]
tritonbuild.AsyncClient.url: {is: attribute}
tritonbuild.AsyncClient.name: {is: attribute}
tritonbuild.AsyncClient.signature: {is: attribute}
tritonbuild.AsyncClient.predict:
  is: async function
  takes: ['*inputs', parameters=None, timeout=None]
tritonbuild.AsyncClient.stream:
  is: async function
  takes: ['*inputs', parameters=None, timeout=None]
tritonbuild.AsyncClient.close:
  is: async function
  takes: []
tritonbuild.AsyncClient.__aenter__:
  is: async function
  takes: []
tritonbuild.AsyncClient.__aexit__:
  is: async function
  takes: ['*exception']
tritonbuild.Benchmark:
  is: class
  fields: [model, runs]
  takes: [model, runs]
tritonbuild.Benchmark.model: {is: attribute}
tritonbuild.Benchmark.runs: {is: attribute}
tritonbuild.Benchmark.write_chart:
  is: function
  takes: [path]
tritonbuild.BuildError:
  is: class
  bases: [TritonBuildError, Exception]
tritonbuild.Client:
  is: class
  takes: [url, name='model', '*', version=None, timeout=300.0, headers=None, ca_cert=None, client_cert=None, client_key=None,
    stream_url=None]
tritonbuild.Client.url: {is: attribute}
tritonbuild.Client.name: {is: attribute}
tritonbuild.Client.signature: {is: attribute}
tritonbuild.Client.predict:
  is: function
  takes: ['*inputs', parameters=None, timeout=None]
tritonbuild.Client.stream:
  is: function
  takes: ['*inputs', parameters=None, timeout=None]
tritonbuild.Client.close:
  is: function
  takes: []
tritonbuild.Client.__enter__:
  is: function
  takes: []
tritonbuild.Client.__exit__:
  is: function
  takes: ['*exception']
tritonbuild.DeployError:
  is: class
  bases: [TritonBuildError, Exception]
tritonbuild.Finding:
  is: class
  fields: [severity, model, file, message, fix, line, column]
  takes: [severity, model, file, message, fix, line=None, column=None]
tritonbuild.Finding.severity: {is: attribute}
tritonbuild.Finding.model: {is: attribute}
tritonbuild.Finding.file: {is: attribute}
tritonbuild.Finding.message: {is: attribute}
tritonbuild.Finding.fix: {is: attribute}
tritonbuild.Finding.line: {is: attribute}
tritonbuild.Finding.column: {is: attribute}
tritonbuild.InferenceError:
  is: class
  bases: [TritonBuildError, Exception]
tritonbuild.InferenceSpec:
  is: class
  takes: []
tritonbuild.InferenceSpec.load:
  is: function
  takes: [model_dir]
tritonbuild.InferenceSpec.invoke:
  is: function
  takes: [input, model]
tritonbuild.InferenceTimeout:
  is: class
  bases: [InferenceError, TritonBuildError, TimeoutError, OSError, Exception]
tritonbuild.InstanceGroup:
  is: class
  fields: [count, device]
  takes: [count=1, device='auto']
tritonbuild.InstanceGroup.count: {is: attribute}
tritonbuild.InstanceGroup.device: {is: attribute}
tritonbuild.ParityError:
  is: class
  bases: [BuildError, TritonBuildError, Exception]
tritonbuild.Pipeline:
  is: class
  takes: ['*steps', outputs=None]
tritonbuild.Pipeline.steps: {is: attribute}
tritonbuild.Pipeline.outputs: {is: attribute}
tritonbuild.Report:
  is: class
  fields: [source, exporter, artifact, batching, checks, outputs, notes, speed]
  takes: [source, exporter, artifact, batching, checks, outputs, notes=(), speed=None]
tritonbuild.Report.source: {is: attribute}
tritonbuild.Report.exporter: {is: attribute}
tritonbuild.Report.artifact: {is: attribute}
tritonbuild.Report.batching: {is: attribute}
tritonbuild.Report.checks: {is: attribute}
tritonbuild.Report.outputs: {is: attribute}
tritonbuild.Report.notes: {is: attribute}
tritonbuild.Report.speed: {is: attribute}
tritonbuild.Repository:
  is: class
  takes: [path]
tritonbuild.Repository.path: {is: attribute}
tritonbuild.Repository.__fspath__:
  is: function
  takes: []
tritonbuild.Repository.models: {is: attribute}
tritonbuild.Repository.versions:
  is: function
  takes: [name=None]
tritonbuild.Repository.config:
  is: function
  takes: [name=None]
tritonbuild.Repository.signature:
  is: function
  takes: [name=None]
tritonbuild.Repository.report:
  is: function
  takes: [name=None, version=None]
tritonbuild.RequestError:
  is: class
  bases: [TritonBuildError, ValueError, Exception]
tritonbuild.ServeError:
  is: class
  bases: [TritonBuildError, Exception]
tritonbuild.Server: {is: class}
tritonbuild.Server.id: {is: attribute}
tritonbuild.Server.models: {is: attribute}
tritonbuild.Server.url: {is: attribute}
tritonbuild.Server.grpc_url: {is: attribute}
tritonbuild.Server.metrics_url: {is: attribute}
tritonbuild.Server.client:
  is: function
  takes: [name=None, '*', protocol='http', '**options']
tritonbuild.Server.logs:
  is: function
  takes: []
tritonbuild.Server.wait:
  is: function
  takes: []
tritonbuild.Server.stop:
  is: function
  takes: [timeout=1.5]
tritonbuild.Server.__enter__:
  is: function
  takes: []
tritonbuild.Server.__exit__:
  is: function
  takes: ['*exception']
tritonbuild.Signature:
  is: class
  fields: [inputs, outputs, max_batch_size]
  takes: [inputs, outputs, max_batch_size=0]
tritonbuild.Signature.inputs: {is: attribute}
tritonbuild.Signature.outputs: {is: attribute}
tritonbuild.Signature.max_batch_size: {is: attribute}
tritonbuild.SignatureError:
  is: class
  bases: [TritonBuildError, Exception]
tritonbuild.Step:
  is: class
  takes: [source, '*', name=None, inputs=None, '**options']
  options: [dynamic, format, precision, device, instances, max_batch_size, env, files, config, tolerance, ranges,
    accelerator, bounds, warmup]
tritonbuild.Step.source: {is: attribute}
tritonbuild.Step.name: {is: attribute}
tritonbuild.Step.inputs: {is: attribute}
tritonbuild.Step.options: {is: attribute}
tritonbuild.TensorSpec:
  is: class
  fields: [name, dtype, shape, kind, labels, optional, schema]
  takes: [name, dtype, shape, kind=None, labels=(), optional=False, schema=None]
tritonbuild.TensorSpec.name: {is: attribute}
tritonbuild.TensorSpec.dtype: {is: attribute}
tritonbuild.TensorSpec.shape: {is: attribute}
tritonbuild.TensorSpec.kind: {is: attribute}
tritonbuild.TensorSpec.labels: {is: attribute}
tritonbuild.TensorSpec.optional: {is: attribute}
tritonbuild.TensorSpec.schema: {is: attribute}
tritonbuild.TensorSpec.fits:
  is: function
  takes: [shape]
tritonbuild.Tolerance:
  is: class
  fields: [rtol, atol, relative_error, cosine, top1]
  takes: [rtol=None, atol=None, '*', relative_error=None, cosine=None, top1=None]
tritonbuild.Tolerance.rtol: {is: attribute}
tritonbuild.Tolerance.atol: {is: attribute}
tritonbuild.Tolerance.relative_error: {is: attribute}
tritonbuild.Tolerance.cosine: {is: attribute}
tritonbuild.Tolerance.top1: {is: attribute}
tritonbuild.TritonBuildError:
  is: class
  bases: [Exception]
tritonbuild.Tuning:
  is: class
  fields: [model, objective, trials, best, gain, written, verdict, notes]
  takes: [model, objective, trials, best, gain, written, verdict, notes]
tritonbuild.Tuning.model: {is: attribute}
tritonbuild.Tuning.objective: {is: attribute}
tritonbuild.Tuning.trials: {is: attribute}
tritonbuild.Tuning.best: {is: attribute}
tritonbuild.Tuning.gain: {is: attribute}
tritonbuild.Tuning.written: {is: attribute}
tritonbuild.Tuning.verdict: {is: attribute}
tritonbuild.Tuning.notes: {is: attribute}
tritonbuild.Tuning.write_chart:
  is: function
  takes: [path]
tritonbuild.bench:
  is: function
  takes: [target, name=None, '*', inputs=None, parameters=None, concurrency=None, rate=None, duration=5.0, '**serving']
tritonbuild.build:
  is: function
  takes: [source, path, '*', name='model', version=None, examples=None, dynamic=None, task=None, format=None, precision='fp32',
    device='auto', instances=None, max_batch_size=None, target=None, env=None, files=None, config=None, tolerance=None,
    ranges=None, accelerator=None, bounds=None, machine=None, engine=None, tensor_parallel=None, warmup=None, load_check=True,
    overwrite=False]
tritonbuild.check:
  is: function
  takes: [repo_or_path, target=None]
tritonbuild.load:
  is: function
  takes: [repo_or_path, name=None, '*', version=None]
tritonbuild.serve:
  is: function
  takes: [repo_or_path, '*', runtime='auto', image=None, sagemaker=False, multi_model=False, models=None, device='auto',
    http_port=0, grpc_port=0, metrics_port=0, env=None, args=(), timeout=600.0, detach=False, watch=False]
tritonbuild.sign:
  is: function
  takes: [repo_or_path, name=None, '*', key_file=None, old_key_file=None]
tritonbuild.tune:
  is: function
  takes: [repo_or_path, name=None, '*', objective='throughput', latency_limit_ms=None, budget=120.0, concurrency=None,
    inputs=None, parameters=None, precisions=(), tolerance=None, write=True, '**serving']
tritonbuild.verify:
  is: function
  takes: [repo_or_path, name=None, '*', key_file=None]
tritonbuild.sagemaker.Autoscaling:
  is: class
  fields: [min, max, target]
  takes: [min, max, target]
tritonbuild.sagemaker.Autoscaling.min: {is: attribute}
tritonbuild.sagemaker.Autoscaling.max: {is: attribute}
tritonbuild.sagemaker.Autoscaling.target: {is: attribute}
tritonbuild.sagemaker.Endpoint:
  is: class
  takes: [name, session=None]
tritonbuild.sagemaker.Endpoint.checks: {is: attribute}
tritonbuild.sagemaker.Endpoint.name: {is: attribute}
tritonbuild.sagemaker.Endpoint.status: {is: attribute}
tritonbuild.sagemaker.Endpoint.wait:
  is: function
  takes: []
tritonbuild.sagemaker.Endpoint.delete:
  is: function
  takes: []
tritonbuild.sagemaker.Endpoint.client:
  is: function
  takes: [name=None, '*', repository=None, timeout=300.0]
tritonbuild.sagemaker.Package:
  is: class
  fields: [path, archives, environment]
  takes: [path, archives, environment]
tritonbuild.sagemaker.Package.path: {is: attribute}
tritonbuild.sagemaker.Package.archives: {is: attribute}
tritonbuild.sagemaker.Package.environment: {is: attribute}
tritonbuild.sagemaker.Package.__fspath__:
  is: function
  takes: []
tritonbuild.sagemaker.Plan:
  is: class
  fields: [endpoint_name, region, uploads, model, endpoint_config, autoscaling, updates, index]
  takes: [endpoint_name, region, uploads, model, endpoint_config, autoscaling, updates, 'index={}']
tritonbuild.sagemaker.Plan.endpoint_name: {is: attribute}
tritonbuild.sagemaker.Plan.region: {is: attribute}
tritonbuild.sagemaker.Plan.uploads: {is: attribute}
tritonbuild.sagemaker.Plan.model: {is: attribute}
tritonbuild.sagemaker.Plan.endpoint_config: {is: attribute}
tritonbuild.sagemaker.Plan.autoscaling: {is: attribute}
tritonbuild.sagemaker.Plan.updates: {is: attribute}
tritonbuild.sagemaker.Plan.index: {is: attribute}
tritonbuild.sagemaker.deploy:
  is: function
  takes: [repo, '*', role, instance_type, bucket=None, endpoint_name=None, session=None, wait=True, dry_run=False,
    '**options']
  options: [role=None, instance_type=None, bucket=None, endpoint_name=None, name=None, also=(), image=None, image_config=None,
    inference_ami=None, prefix='tritonbuild', instance_count=1, volume_size=None, download_timeout=None, startup_timeout=None,
    subnets=(), security_groups=(), network_isolation=False, kms_key=None, volume_kms_key=None, 'tags={}', 'environment={}',
    data_capture=None, autoscaling=None, asynchronous=False, multi_model=False, replay=True, tolerance=None]
tritonbuild.sagemaker.package:
  is: function
  takes: [repo, path, '*', name=None, also=(), multi_model=False, image=None]
tritonbuild.sagemaker.register:
  is: function
  takes: [repo, '*', group, instance_types=(), approval='PendingManualApproval', description=None, session=None,
    '**options']
tritonbuild.djl.Client:
  is: class
  takes: [url, '*', timeout=300.0]
tritonbuild.djl.Client.url: {is: attribute}
tritonbuild.djl.Client.predict:
  is: function
  takes: [inputs, parameters=None, '*', timeout=None]
tritonbuild.djl.Client.stream:
  is: function
  takes: [prompt, parameters=None, '*', timeout=None]
tritonbuild.djl.DJLModel:
  is: class
  takes: [model_id, '*', session=None, '**options']
  options: [task, data_type, number_of_partitions, tensor_parallel_degree, min_workers, max_workers, job_queue_size,
    parallel_loading, model_loading_timeout, prediction_timeout, max_tokens, low_cpu_mem_usage, enable_cuda_graph,
    triangular_masking, return_tuple, device_id, device_map, load_in_8bit, pipeline_parallel_degree, djl_version,
    engine, entry_point, source_dir, dependencies, image_uri, container_log_level]
tritonbuild.djl.DJLModel.serving_properties:
  is: function
  takes: []
tritonbuild.djl.DJLModel.package:
  is: function
  takes: [path]
tritonbuild.djl.DJLModel.deploy:
  is: function
  takes: ['*', role, instance_type, session=None, wait=True, dry_run=False, '**options']
tritonbuild.djl.Endpoint:
  is: class
  takes: [name, session=None]
tritonbuild.djl.Endpoint.checks: {is: attribute}
tritonbuild.djl.Endpoint.name: {is: attribute}
tritonbuild.djl.Endpoint.status: {is: attribute}
tritonbuild.djl.Endpoint.wait:
  is: function
  takes: []
tritonbuild.djl.Endpoint.delete:
  is: function
  takes: []
tritonbuild.djl.Endpoint.client:
  is: function
  takes: ['*', timeout=300.0]
Measurement:
  is: class
  fields: [concurrency, rate, requests, errors, throughput, p50_ms, p95_ms, p99_ms, queue_ms, compute_ms, steps,
    first_error]
Measurement.concurrency: {is: attribute}
Measurement.rate: {is: attribute}
Measurement.requests: {is: attribute}
Measurement.errors: {is: attribute}
Measurement.throughput: {is: attribute}
Measurement.p50_ms: {is: attribute}
Measurement.p95_ms: {is: attribute}
Measurement.p99_ms: {is: attribute}
Measurement.queue_ms: {is: attribute}
Measurement.compute_ms: {is: attribute}
Measurement.steps: {is: attribute}
Measurement.first_error: {is: attribute}
Check:
  is: class
  fields: [name, status, detail]
Check.name: {is: attribute}
Check.status: {is: attribute}
Check.detail: {is: attribute}
OutputParity:
  is: class
  fields: [name, max_error, rtol, atol, relative_error, cosine, top1]
OutputParity.name: {is: attribute}
OutputParity.max_error: {is: attribute}
OutputParity.rtol: {is: attribute}
OutputParity.atol: {is: attribute}
OutputParity.relative_error: {is: attribute}
OutputParity.cosine: {is: attribute}
OutputParity.top1: {is: attribute}
OutputParity.is_reduced: {is: attribute}
Trial:
  is: class
  fields: [settings, changes, result]
Trial.settings: {is: attribute}
Trial.changes: {is: attribute}
Trial.result: {is: attribute}
Upload:
  is: class
  fields: [file, url, sha256, size]
Upload.file: {is: attribute}
Upload.url: {is: attribute}
Upload.sha256: {is: attribute}
Upload.size: {is: attribute}
Step:
  is: class
  fields: [name, queue_ms, compute_ms, batch]
Step.name: {is: attribute}
Step.queue_ms: {is: attribute}
Step.compute_ms: {is: attribute}
Step.batch: {is: attribute}
$ tritonbuild:
  is: command
  arguments: []
$ tritonbuild --version:
  is: flag
  default: false
  spellings: [--version]
$ tritonbuild --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild build:
  is: command
  arguments:
  - {name: source}
$ tritonbuild build --output:
  is: option
  required: true
  spellings: [--output, -o]
$ tritonbuild build --name:
  is: option
  default: model
  spellings: [--name]
$ tritonbuild build --version:
  is: option
  default: null
  spellings: [--version]
$ tritonbuild build --examples:
  is: repeatable option
  default: null
  spellings: [--examples, --example, -e]
$ tritonbuild build --dynamic:
  is: repeatable option
  default: null
  spellings: [--dynamic]
$ tritonbuild build --task:
  is: option
  default: null
  spellings: [--task]
$ tritonbuild build --machine:
  is: option
  default: null
  spellings: [--machine]
$ tritonbuild build --engine:
  is: option
  default: null
  spellings: [--engine]
$ tritonbuild build --tensor-parallel:
  is: option
  default: null
  spellings: [--tensor-parallel]
$ tritonbuild build --format:
  is: option
  default: null
  spellings: [--format]
$ tritonbuild build --precision:
  is: option
  default: fp32
  spellings: [--precision]
$ tritonbuild build --accelerator:
  is: option
  default: null
  spellings: [--accelerator]
$ tritonbuild build --bounds:
  is: repeatable option
  default: null
  spellings: [--bounds]
$ tritonbuild build --device:
  is: option
  default: auto
  spellings: [--device]
$ tritonbuild build --instances:
  is: option
  default: null
  spellings: [--instances]
$ tritonbuild build --max-batch-size:
  is: option
  default: null
  spellings: [--max-batch-size]
$ tritonbuild build --target:
  is: option
  default: null
  spellings: [--target]
$ tritonbuild build --env:
  is: option
  default: null
  spellings: [--env]
$ tritonbuild build --file:
  is: repeatable option
  default: null
  spellings: [--file, --files]
$ tritonbuild build --config:
  is: option
  default: null
  spellings: [--config]
$ tritonbuild build --rtol:
  is: option
  default: null
  spellings: [--rtol]
$ tritonbuild build --atol:
  is: option
  default: null
  spellings: [--atol]
$ tritonbuild build --relative-error:
  is: option
  default: null
  spellings: [--relative-error]
$ tritonbuild build --cosine:
  is: option
  default: null
  spellings: [--cosine]
$ tritonbuild build --top1:
  is: option
  default: null
  spellings: [--top1]
$ tritonbuild build --range:
  is: repeatable option
  default: null
  spellings: [--range]
$ tritonbuild build --warmup:
  is: flag
  default: null
  spellings: [--warmup]
  opposites: [--no-warmup]
$ tritonbuild build --load-check:
  is: flag
  default: true
  spellings: [--load-check]
  opposites: [--no-load-check]
$ tritonbuild build --overwrite:
  is: flag
  default: false
  spellings: [--overwrite]
$ tritonbuild build --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild build --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild serve:
  is: command
  arguments:
  - {name: what}
$ tritonbuild serve --name:
  is: option
  default: null
  spellings: [--name]
$ tritonbuild serve --runtime:
  is: option
  default: auto
  spellings: [--runtime]
$ tritonbuild serve --image:
  is: option
  default: null
  spellings: [--image]
$ tritonbuild serve --sagemaker:
  is: flag
  default: false
  spellings: [--sagemaker]
$ tritonbuild serve --multi-model:
  is: flag
  default: false
  spellings: [--multi-model]
$ tritonbuild serve --detach:
  is: flag
  default: false
  spellings: [--detach, -d]
$ tritonbuild serve --watch:
  is: flag
  default: false
  spellings: [--watch]
$ tritonbuild serve --device:
  is: option
  default: auto
  spellings: [--device]
$ tritonbuild serve --http-port:
  is: option
  default: 0
  spellings: [--http-port, --port]
$ tritonbuild serve --grpc-port:
  is: option
  default: 0
  spellings: [--grpc-port]
$ tritonbuild serve --metrics-port:
  is: option
  default: 0
  spellings: [--metrics-port]
$ tritonbuild serve --setenv:
  is: repeatable option
  default: null
  spellings: [--setenv]
$ tritonbuild serve --arg:
  is: repeatable option
  default: null
  spellings: [--arg]
$ tritonbuild serve --timeout:
  is: option
  default: 600
  spellings: [--timeout]
$ tritonbuild serve --output:
  is: option
  default: null
  spellings: [--output, -o]
$ tritonbuild serve --examples:
  is: repeatable option
  default: null
  spellings: [--examples, --example, -e]
$ tritonbuild serve --dynamic:
  is: repeatable option
  default: null
  spellings: [--dynamic]
$ tritonbuild serve --task:
  is: option
  default: null
  spellings: [--task]
$ tritonbuild serve --engine:
  is: option
  default: null
  spellings: [--engine]
$ tritonbuild serve --format:
  is: option
  default: null
  spellings: [--format]
$ tritonbuild serve --precision:
  is: option
  default: fp32
  spellings: [--precision]
$ tritonbuild serve --env:
  is: option
  default: null
  spellings: [--env]
$ tritonbuild serve --file:
  is: repeatable option
  default: null
  spellings: [--file, --files]
$ tritonbuild serve --instances:
  is: option
  default: null
  spellings: [--instances]
$ tritonbuild serve --max-batch-size:
  is: option
  default: null
  spellings: [--max-batch-size]
$ tritonbuild serve --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild serve --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild predict:
  is: command
  arguments:
  - {name: where}
  - {name: input}
$ tritonbuild predict --name:
  is: option
  default: null
  spellings: [--name, --model, -m]
$ tritonbuild predict --version:
  is: option
  default: null
  spellings: [--version]
$ tritonbuild predict --parameters:
  is: option
  default: null
  spellings: [--parameters]
$ tritonbuild predict --header:
  is: repeatable option
  default: null
  spellings: [--header, -H]
$ tritonbuild predict --ca-cert:
  is: option
  default: null
  spellings: [--ca-cert]
$ tritonbuild predict --timeout:
  is: option
  default: 300
  spellings: [--timeout]
$ tritonbuild predict --stream:
  is: flag
  default: false
  spellings: [--stream]
$ tritonbuild predict --output:
  is: option
  default: null
  spellings: [--output, -o]
$ tritonbuild predict --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild predict --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild inspect:
  is: command
  arguments:
  - {name: where}
$ tritonbuild inspect --name:
  is: option
  default: null
  spellings: [--name, --model, -m]
$ tritonbuild inspect --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild inspect --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild check:
  is: command
  arguments:
  - {name: where}
$ tritonbuild check --target:
  is: option
  default: null
  spellings: [--target]
$ tritonbuild check --strict:
  is: flag
  default: false
  spellings: [--strict]
$ tritonbuild check --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild check --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild sign:
  is: command
  arguments:
  - {name: directory}
$ tritonbuild sign --name:
  is: option
  default: null
  spellings: [--name, --model, -m]
$ tritonbuild sign --key-file:
  is: option
  default: null
  spellings: [--key-file]
$ tritonbuild sign --old-key-file:
  is: option
  default: null
  spellings: [--old-key-file]
$ tritonbuild sign --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild sign --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild verify:
  is: command
  arguments:
  - {name: directory}
$ tritonbuild verify --name:
  is: option
  default: null
  spellings: [--name, --model, -m]
$ tritonbuild verify --key-file:
  is: option
  default: null
  spellings: [--key-file]
$ tritonbuild verify --env:
  is: flag
  default: false
  spellings: [--env]
$ tritonbuild verify --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild verify --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild bench:
  is: command
  arguments:
  - {name: where}
$ tritonbuild bench --name:
  is: option
  default: null
  spellings: [--name, --model, -m]
$ tritonbuild bench --inputs:
  is: option
  default: null
  spellings: [--inputs, -i]
$ tritonbuild bench --parameters:
  is: option
  default: null
  spellings: [--parameters]
$ tritonbuild bench --concurrency:
  is: repeatable option
  default: null
  spellings: [--concurrency, -c]
$ tritonbuild bench --rate:
  is: repeatable option
  default: null
  spellings: [--rate]
$ tritonbuild bench --duration:
  is: option
  default: 5
  spellings: [--duration]
$ tritonbuild bench --image:
  is: option
  default: null
  spellings: [--image]
$ tritonbuild bench --device:
  is: option
  default: auto
  spellings: [--device]
$ tritonbuild bench --chart:
  is: option
  default: null
  spellings: [--chart]
$ tritonbuild bench --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild bench --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild tune:
  is: command
  arguments:
  - {name: where}
$ tritonbuild tune --name:
  is: option
  default: null
  spellings: [--name, --model, -m]
$ tritonbuild tune --objective:
  is: option
  default: throughput
  spellings: [--objective]
$ tritonbuild tune --latency-limit-ms:
  is: option
  default: null
  spellings: [--latency-limit-ms, --latency-limit]
$ tritonbuild tune --budget:
  is: option
  default: 120
  spellings: [--budget]
$ tritonbuild tune --concurrency:
  is: option
  default: null
  spellings: [--concurrency, -c]
$ tritonbuild tune --inputs:
  is: option
  default: null
  spellings: [--inputs, -i]
$ tritonbuild tune --parameters:
  is: option
  default: null
  spellings: [--parameters]
$ tritonbuild tune --precision:
  is: repeatable option
  default: null
  spellings: [--precision]
$ tritonbuild tune --write:
  is: flag
  default: true
  spellings: [--write]
  opposites: [--no-write]
$ tritonbuild tune --image:
  is: option
  default: null
  spellings: [--image]
$ tritonbuild tune --device:
  is: option
  default: auto
  spellings: [--device]
$ tritonbuild tune --chart:
  is: option
  default: null
  spellings: [--chart]
$ tritonbuild tune --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild tune --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild ps:
  is: command
  arguments: []
$ tritonbuild ps --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild ps --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild logs:
  is: command
  arguments:
  - {name: id}
$ tritonbuild logs --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild stop:
  is: command
  arguments:
  - {name: ids, many: true, default: null}
$ tritonbuild stop --all:
  is: flag
  default: false
  spellings: [--all]
$ tritonbuild stop --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild package:
  is: command
  arguments:
  - {name: directory}
$ tritonbuild package --output:
  is: option
  default: .
  spellings: [--output, -o]
$ tritonbuild package --name:
  is: option
  default: null
  spellings: [--name, --model, -m]
$ tritonbuild package --also:
  is: repeatable option
  default: null
  spellings: [--also]
$ tritonbuild package --multi-model:
  is: flag
  default: false
  spellings: [--multi-model]
$ tritonbuild package --image:
  is: option
  default: null
  spellings: [--image]
$ tritonbuild package --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild package --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild deploy:
  is: command
  arguments:
  - {name: source}
$ tritonbuild deploy --role:
  is: option
  required: true
  spellings: [--role]
$ tritonbuild deploy --instance-type:
  is: option
  required: true
  spellings: [--instance-type]
$ tritonbuild deploy --endpoint-name:
  is: option
  default: null
  spellings: [--endpoint-name]
$ tritonbuild deploy --server:
  is: option
  default: triton
  spellings: [--server]
$ tritonbuild deploy --option:
  is: repeatable option
  default: null
  spellings: [--option]
$ tritonbuild deploy --name:
  is: option
  default: null
  spellings: [--name, --model, -m]
$ tritonbuild deploy --also:
  is: repeatable option
  default: null
  spellings: [--also]
$ tritonbuild deploy --region:
  is: option
  default: null
  spellings: [--region]
$ tritonbuild deploy --profile:
  is: option
  default: null
  spellings: [--profile]
$ tritonbuild deploy --bucket:
  is: option
  default: null
  spellings: [--bucket]
$ tritonbuild deploy --prefix:
  is: option
  default: null
  spellings: [--prefix]
$ tritonbuild deploy --image:
  is: option
  default: null
  spellings: [--image]
$ tritonbuild deploy --image-config:
  is: option
  default: null
  spellings: [--image-config]
$ tritonbuild deploy --inference-ami:
  is: option
  default: null
  spellings: [--inference-ami]
$ tritonbuild deploy --instance-count:
  is: option
  default: 1
  spellings: [--instance-count]
$ tritonbuild deploy --volume-size:
  is: option
  default: null
  spellings: [--volume-size]
$ tritonbuild deploy --download-timeout:
  is: option
  default: null
  spellings: [--download-timeout]
$ tritonbuild deploy --startup-timeout:
  is: option
  default: null
  spellings: [--startup-timeout]
$ tritonbuild deploy --subnet:
  is: repeatable option
  default: null
  spellings: [--subnet]
$ tritonbuild deploy --security-group:
  is: repeatable option
  default: null
  spellings: [--security-group]
$ tritonbuild deploy --network-isolation:
  is: flag
  default: false
  spellings: [--network-isolation]
$ tritonbuild deploy --kms-key:
  is: option
  default: null
  spellings: [--kms-key]
$ tritonbuild deploy --volume-kms-key:
  is: option
  default: null
  spellings: [--volume-kms-key]
$ tritonbuild deploy --tag:
  is: repeatable option
  default: null
  spellings: [--tag]
$ tritonbuild deploy --setenv:
  is: repeatable option
  default: null
  spellings: [--setenv]
$ tritonbuild deploy --data-capture:
  is: option
  default: null
  spellings: [--data-capture]
$ tritonbuild deploy --autoscaling:
  is: option
  default: null
  spellings: [--autoscaling]
$ tritonbuild deploy --async:
  is: flag
  default: false
  spellings: [--async]
$ tritonbuild deploy --multi-model:
  is: flag
  default: false
  spellings: [--multi-model]
$ tritonbuild deploy --replay:
  is: flag
  default: true
  spellings: [--replay]
  opposites: [--no-replay]
$ tritonbuild deploy --wait:
  is: flag
  default: true
  spellings: [--wait]
  opposites: [--no-wait]
$ tritonbuild deploy --dry-run:
  is: flag
  default: false
  spellings: [--dry-run]
$ tritonbuild deploy --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild deploy --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild register:
  is: command
  arguments:
  - {name: source}
$ tritonbuild register --group:
  is: option
  required: true
  spellings: [--group]
$ tritonbuild register --instance-type:
  is: repeatable option
  default: null
  spellings: [--instance-type]
$ tritonbuild register --approval:
  is: option
  default: PendingManualApproval
  spellings: [--approval]
$ tritonbuild register --description:
  is: option
  default: null
  spellings: [--description]
$ tritonbuild register --name:
  is: option
  default: null
  spellings: [--name, --model, -m]
$ tritonbuild register --also:
  is: repeatable option
  default: null
  spellings: [--also]
$ tritonbuild register --region:
  is: option
  default: null
  spellings: [--region]
$ tritonbuild register --profile:
  is: option
  default: null
  spellings: [--profile]
$ tritonbuild register --bucket:
  is: option
  default: null
  spellings: [--bucket]
$ tritonbuild register --prefix:
  is: option
  default: null
  spellings: [--prefix]
$ tritonbuild register --image:
  is: option
  default: null
  spellings: [--image]
$ tritonbuild register --kms-key:
  is: option
  default: null
  spellings: [--kms-key]
$ tritonbuild register --tag:
  is: repeatable option
  default: null
  spellings: [--tag]
$ tritonbuild register --setenv:
  is: repeatable option
  default: null
  spellings: [--setenv]
$ tritonbuild register --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild register --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild delete:
  is: command
  arguments:
  - {name: endpoint_name}
$ tritonbuild delete --region:
  is: option
  default: null
  spellings: [--region]
$ tritonbuild delete --profile:
  is: option
  default: null
  spellings: [--profile]
$ tritonbuild delete --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
$ tritonbuild doctor:
  is: command
  arguments: []
$ tritonbuild doctor --json:
  is: flag
  default: false
  spellings: [--json]
$ tritonbuild doctor --verbose:
  is: flag
  default: false
  spellings: [--verbose, -v]
