"""Finds near-duplicates among a table's texts, and the texts that best answer a question.

Usage: python search.py TABLE.csv QUESTION. The table has a column `text`.
"""

import csv
import sys

import numpy as np

from millrace import LLM

BLOCK_ROWS = 1024  # Compared with all others at a time, which bounds the memory.
NEAR = 0.85

with open(sys.argv[1], newline="", encoding="utf-8-sig") as file:
    texts = [row["text"] for row in csv.DictReader(file)]

with LLM("sentence-transformers/all-MiniLM-L6-v2") as model:
    vectors = model.embed_array(texts, truncate=True)
    [question] = model.embed_array([sys.argv[2]])

# This model's vectors have length 1, so a product is a cosine.
print("Near-duplicates:")
for first in range(0, len(texts), BLOCK_ROWS):
    cosines = np.triu(vectors[first : first + BLOCK_ROWS] @ vectors.T, first + 1)
    for row, other in np.argwhere(cosines >= NEAR):
        print(f"  {cosines[row, other]:.2f}  {texts[first + row]} | {texts[other]}")

print("Best matches:")
scores = vectors @ question
for row in np.argsort(-scores)[:3]:
    print(f"  {scores[row]:.2f}  {texts[row]}")
