"""What runs a spec inside Triton's Python backend.

A build copies this package into the model's folder, where `model.py` checks it and then imports it under
`_tritonbuild`. The host imports the same modules, so that both sides encode and check alike.
"""
