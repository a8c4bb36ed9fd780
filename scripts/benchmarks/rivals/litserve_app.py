"""The LitServe baseline. A request is the JSON object {"input": BASE64_DATA}.

python litserve_app.py MODEL PORT WORKERS BATCH
"""

import base64
import os
import sys
from typing import Any

import litserve
from library import predictor


class Api(litserve.LitAPI):
    def setup(self, device: str) -> None:
        import torch

        torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // int(sys.argv[3])))
        self.run = predictor(sys.argv[1])

    def decode_request(self, request: dict[str, str]) -> bytes:
        return base64.b64decode(request["input"])

    def predict(self, rows: Any) -> Any:
        return list(self.run(rows)) if isinstance(rows, list) else self.run([rows])[0]

    def encode_response(self, row: Any) -> dict[str, Any]:
        return {"output": row.tolist()}


if __name__ == "__main__":
    port, workers, batch = map(int, sys.argv[2:])
    api = Api(max_batch_size=batch, batch_timeout=0.002 if batch > 1 else 0)
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=workers, timeout=False)
    server.run(host="127.0.0.1", port=port, num_api_servers=1, generate_client_file=False, log_level="error")
