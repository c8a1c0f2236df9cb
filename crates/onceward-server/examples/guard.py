"""Pays a refund at most once, however often it is run or killed. It needs only Python.

Set ONCEWARD_AGENT_TOKEN, and API as `onceward demo --services` says. In this folder, start
`onceward serve --flows .` and run `python3 guard.py ORDER AMOUNT`. Approve the case, and run it again.
"""

import json
import os
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Any

ONCEWARD = os.environ.get("ONCEWARD_URL", "http://127.0.0.1:7420")
Json = dict[str, Any]


def post(url: str, body: Json, headers: dict[str, str], timeout: float = 90) -> Json:
    request = urllib.request.Request(
        url, json.dumps(body).encode(), headers | {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request, timeout=timeout) as response:
        answer: Json = json.load(response)
    return answer


def onceward(path: str, **body: object) -> Json:
    headers = {"Authorization": f"Bearer {os.environ['ONCEWARD_AGENT_TOKEN']}"}
    try:
        return post(f"{ONCEWARD}/v1/{path}", body, headers)
    except urllib.error.HTTPError as refusal:
        raise RuntimeError(json.load(refusal)["error"]) from None


def guarded(task: str, call: str, action: str, args: Json, tool: Callable[[str, Json], Json]) -> Json:
    """Runs `tool` only when Onceward has logged the attempt, and says where the call stands."""
    while True:
        result = onceward(f"tasks/{task}/calls", id=call, action=action, args=args)
        if result["state"] == "begun":
            try:
                end: Json = {"outcome": "applied", "output": tool(result["key"], result["args"])}
            except Exception as error:
                # Say "rejected" or "transient" only where it is certain that nothing happened.
                end = {"outcome": "unknown", "error": str(error)}
            result = onceward(f"tasks/{task}/calls/{call}/outcome", attempt=result["attempt"], **end)
        if result["state"] not in ("running", "again"):
            return result
        time.sleep(0.5)


def pay(key: str, args: Json) -> Json:
    return post(f"{os.environ['API']}/bank/payments", args, {"Idempotency-Key": key}, timeout=4)


if __name__ == "__main__":
    order, amount = int(sys.argv[1]), float(sys.argv[2])
    task = onceward("tasks", flow="payments", id=f"refund-{order}")["task"]
    result = guarded(task, "payout", "pay", {"order": order, "amount": amount}, pay)
    print(result.get("message") or json.dumps(result["output"]))
