"""Beam search over a recurrent model: the top k by argpartition, rows gathered and joined, and a beam that shrinks."""

import numpy as np

END = 0


def make_args(vocab=400, seed=3):
    rng, hidden = np.random.default_rng(seed), 48
    bias = np.zeros(vocab)
    bias[END] = 1.5
    embedding, recurrent = rng.normal(size=(vocab, hidden)), rng.normal(0, 0.2, (hidden, hidden))
    return embedding, recurrent, rng.normal(0, 0.3, (hidden, vocab)), bias, 12, 60


def run(embedding, recurrent, output, bias, width, steps):
    vocab = len(bias)
    tokens = np.ones((1, 1), np.int64)
    state, scores = np.zeros((1, len(recurrent))), np.zeros(1)
    finished = []
    for _ in range(steps):
        state = np.tanh(embedding[tokens[:, -1]] + state @ recurrent)
        logits = state @ output + bias
        logits -= logits.max(axis=1, keepdims=True)
        totals = (scores[:, None] + logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))).ravel()
        live = width - len(finished)
        top = np.argpartition(-totals, live)[:live]
        top = top[np.argsort(-totals[top])]
        parents, words = top // vocab, top % vocab
        tokens = np.concatenate([tokens[parents], words[:, None]], axis=1)
        state, scores = state[parents], totals[top]
        ended = words == END
        for score in scores[ended]:
            finished.append(score)
        tokens, state, scores = tokens[~ended], state[~ended], scores[~ended]
        if len(scores) == 0:
            break
    return tokens, scores, np.array(finished)
