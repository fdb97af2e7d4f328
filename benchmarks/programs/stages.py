"""Run the Python on standard input, and write how long each stage took: stages.py FILE

A thread looks at the main one fifty times a second, and goes by the package that it is in.
"""

import json
import sys
import threading
import time
from collections import Counter
from pathlib import Path

# The first of these that the stack has, from its innermost frame outwards.
STAGES = {
    "<frozen importlib": "start-up",
    "ncekit/encoders/spool": "writing",
    "ncekit/outputs/folder/reading": "start-up",
    "ncekit/outputs": "writing",
    "ncekit/data": "reading",
    "ncekit/encoders": "features",
    "ncekit/monitoring": "features",
    "ncekit/cli": "start-up",
    "ncekit/": "learning",
}


def stage(frame) -> str:
    while frame:
        name = frame.f_code.co_filename.replace("\\", "/")
        if found := next((x for part, x in STAGES.items() if part in name), None):
            return found
        frame = frame.f_back
    return "start-up"


def watch(main: int, seconds: Counter) -> None:
    last = time.perf_counter()
    while True:
        time.sleep(0.02)
        seconds[stage(sys._current_frames()[main])] -= last - (last := time.perf_counter())


spent, output = Counter(), Path(sys.argv[1])
threading.Thread(target=watch, args=(threading.get_ident(), spent), daemon=True).start()
try:
    exec(sys.stdin.read())
finally:
    output.write_text(json.dumps(dict(spent)), "utf-8")
