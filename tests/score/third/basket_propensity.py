"""Purchase propensity model: streams each customer's orders from SQLite with no index."""

import os
import random
import sqlite3
import time

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
CUSTOMERS = 1000
QUERY = "SELECT product FROM orders WHERE customer = ?"  # culprit


def build_store():
    rng = random.Random(SEED)
    db = sqlite3.connect("shop.db")
    db.execute("DROP TABLE IF EXISTS orders")
    db.execute("CREATE TABLE orders (customer INTEGER, product INTEGER)")  # culprit
    rows = [(i % CUSTOMERS, rng.randrange(500)) for i in range(CUSTOMERS * 16)]
    db.executemany("INSERT INTO orders VALUES (?, ?)", rows)
    if FIX:
        db.execute("CREATE INDEX by_customer ON orders (customer)")
    db.commit()
    return db


class Histories(IterableDataset):
    def __init__(self, db):
        self.db = db

    def __iter__(self):
        for customer in torch.randperm(CUSTOMERS).tolist():
            rows = self.db.execute(QUERY, (customer,)).fetchall()  # culprit
            products = torch.tensor([row[0] for row in rows])
            yield products[:-1], products[-1]


def main():
    torch.manual_seed(SEED)
    loader = DataLoader(Histories(build_store()), batch_size=32)
    model = nn.Sequential(
        nn.Embedding(500, 96),
        nn.TransformerEncoderLayer(96, 4, 256, dropout=0.0, batch_first=True),
        nn.Flatten(),
        nn.Linear(15 * 96, 500),
    )
    opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
    start = time.process_time()
    for _ in range(4):
        for history, target in loader:
            loss = functional.cross_entropy(model(history), target)
            opt.zero_grad()
            loss.backward()
            opt.step()
    print(f"loss {loss.item():.4f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
