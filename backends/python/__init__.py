"""The code that runs a spec inside Triton's Python backend.

A build copies this package into the model's folder, where `model.py` verifies it and then imports it as
`_tritonbuild`. The host imports the same modules, so that the client and the server encode and validate values in the
same way.
"""
