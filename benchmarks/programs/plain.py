"""The script that one would write in place of `label`: plain.py DATA LABELS MODEL...

DATA is a folder of photos, or a table with `text`. The models' features are put side by side.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoConfig, AutoModel, AutoTokenizer

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def of_photos(name: str, paths: list[str]) -> np.ndarray:
    model, rows = AutoModel.from_pretrained(name).eval(), []
    for first in range(0, len(paths), 16):
        photos = [Image.open(x).convert("RGB").resize((224, 224)) for x in paths[first:][:16]]
        pixels = (np.stack(photos) / np.float32(255) - MEAN) / STD
        rows.append(model(torch.from_numpy(pixels).permute(0, 3, 1, 2)).pooler_output)
    return torch.cat(rows).numpy()


def of_lines(name: str, lines: list[str]) -> np.ndarray:
    model, tokenise = AutoModel.from_pretrained(name).eval(), AutoTokenizer.from_pretrained(name)
    order = np.argsort([len(x) for x in lines])
    rows = np.zeros((len(lines), AutoConfig.from_pretrained(name).hidden_size), np.float32)
    for batch in np.split(order, range(32, len(order), 32)):
        texts = ["query: " * ("e5" in name) + lines[n] for n in batch]
        tokens = tokenise(texts, padding=True, truncation=True, return_tensors="pt")
        mask = tokens["attention_mask"][..., None]
        rows[batch] = (model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)
    return rows


data, labels, names = Path(sys.argv[1]), pd.read_csv(sys.argv[2]), sys.argv[3:]
items = sorted(map(str, data.iterdir())) if data.is_dir() else list(pd.read_csv(data)["text"])
with torch.inference_mode():
    x = np.hstack([(of_photos if data.is_dir() else of_lines)(name, items) for name in names])
known = list(map(items.index, labels.iloc[:, 0]))
head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
said = head.fit(x[known], labels["label"]).predict(x)
pd.DataFrame({"item": items, "label": said}).to_csv("plain.csv")
