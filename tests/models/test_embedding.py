"""The sentence embedding model."""

import numpy as np

from multiagent.models import embedding


def test_a_vector_is_unit_length_whatever_it_is_batched_with():
    model = embedding.embedder()
    alone, batched = model.encode(["my parcel"]), model.encode(["a " * 999, "my parcel"])
    assert alone.dtype == np.float32 and np.array_equal(alone[0], batched[1])
    assert np.allclose(np.linalg.norm(batched, axis=1), 1)


def test_the_embedder_knows_only_its_own_language():
    texts = [
        "Is amoxicillin refillable?",
        "refund A1001",
        "我的订单在哪里",
        "Wo ist meine Bestellung?",
        "где мой заказ",
    ]
    assert list(map(embedding.embedder().knows, texts)) == [True, True, False, False, False]
