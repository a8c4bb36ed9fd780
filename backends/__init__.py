"""Code that runs inside Triton. It never imports tritonbuild, and it runs on Python 3.8 and later."""
