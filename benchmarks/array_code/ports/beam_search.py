"""Beam search for Numba, with buffers of a fixed size and the top k kept by insertion."""

import numpy as np

END = 0


def numba_port():
    from numba import njit

    @njit(fastmath={"reassoc", "contract", "afn"})
    def run(embedding, recurrent, output, bias, width, steps):
        vocab, hidden = embedding.shape
        tokens, next_tokens = np.ones((width, steps + 1), np.int64), np.ones((width, steps + 1), np.int64)
        state, scores = np.zeros((width, hidden)), np.zeros(width)
        best, places, finished = np.empty(width), np.empty(width, np.int64), np.empty(width)
        beams, length, done = 1, 1, 0
        while beams and length <= steps:
            fresh = state[:beams] @ recurrent
            for b in range(beams):
                for h in range(hidden):
                    fresh[b, h] = np.tanh(embedding[tokens[b, length - 1], h] + fresh[b, h])
            logits = fresh @ output
            live = width - done
            best[:] = -np.inf
            for b in range(beams):
                row, peak, total = logits[b], -np.inf, 0.0
                for v in range(vocab):
                    row[v] += bias[v]
                    peak = max(peak, row[v])
                for v in range(vocab):
                    total += np.exp(row[v] - peak)
                offset = scores[b] - peak - np.log(total)
                for v in range(vocab):
                    score, k = row[v] + offset, live - 1
                    if score > best[k]:
                        while k and score > best[k - 1]:
                            best[k], places[k] = best[k - 1], places[k - 1]
                            k -= 1
                        best[k], places[k] = score, b * vocab + v
            beams = 0
            for k in range(live):
                parent, word = divmod(places[k], vocab)
                if word == END:
                    finished[done] = best[k]
                    done += 1
                    continue
                for t in range(length):
                    next_tokens[beams, t] = tokens[parent, t]
                for h in range(hidden):
                    state[beams, h] = fresh[parent, h]
                next_tokens[beams, length], scores[beams] = word, best[k]
                beams += 1
            tokens, next_tokens, length = next_tokens, tokens, length + 1
        return tokens[:beams, :length].copy(), scores[:beams], finished[:done]

    return run
