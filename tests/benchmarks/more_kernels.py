"""Twenty NumPy kernels of many kinds, written as for Numba. Each call does the same work."""

import numpy as np


def matrix_product(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


def forward_substitution(lower, b):
    x = np.zeros(len(b))
    for i in range(len(b)):
        total = b[i]
        for j in range(i):
            total -= lower[i, j] * x[j]
        x[i] = total / lower[i, i]
    return x


def gram_schmidt(a):
    q = a.copy()
    for k in range(len(q)):
        q[k] /= np.sqrt(np.sum(q[k] * q[k]))
        for j in range(k + 1, len(q)):
            q[j] -= np.sum(q[k] * q[j]) * q[k]
    return q


def wave(start, steps):
    old, now = start.copy(), start.copy()
    for _ in range(steps):
        new = np.zeros(len(now))
        for i in range(1, len(now) - 1):
            new[i] = 2 * now[i] - old[i] + 0.2 * (now[i + 1] - 2 * now[i] + now[i - 1])
        old, now = now, new
    return now


def life(start, steps):
    grid, n = start.copy(), len(start)
    for _ in range(steps):
        new = np.zeros_like(grid)
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                around = grid[i - 1 : i + 2, j - 1 : j + 2].sum() - grid[i, j]
                if around == 3 or (around == 2 and grid[i, j] == 1):
                    new[i, j] = 1
        grid = new
    return grid


def diffusion(u):
    out, n = u.copy(), len(u)
    for i in range(1, n - 1):
        for j in range(1, n - 1):
            for k in range(1, n - 1):
                sides = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                out[i, j, k] = (sides + u[i, j, k - 1] + u[i, j, k + 1]) / 6
    return out


def knapsack(weights, values, room):
    best = np.zeros(room + 1)
    for i in range(len(weights)):
        for w in range(room, weights[i] - 1, -1):
            best[w] = max(best[w], best[w - weights[i]] + values[i])
    return best[room]


def common_subsequence(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])
    return table[-1, -1]


def viterbi(moves, emissions):
    steps, states = emissions.shape
    score, back = np.zeros((steps, states)), np.zeros((steps, states), np.int64)
    for t in range(1, steps):
        for j in range(states):
            best, source = -np.inf, 0
            for i in range(states):
                if score[t - 1, i] + moves[i, j] > best:
                    best, source = score[t - 1, i] + moves[i, j], i
            score[t, j], back[t, j] = best + emissions[t, j], source
    return back


def shortest_paths(lengths):
    d = lengths.copy()
    for k in range(len(d)):
        for i in range(len(d)):
            for j in range(len(d)):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]
    return d


def breadth_first(starts, targets):
    depth = np.full(len(starts) - 1, -1)
    queue = np.zeros(len(depth), np.int64)
    depth[0], head, tail = 0, 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for k in range(starts[node], starts[node + 1]):
            if depth[targets[k]] < 0:
                depth[targets[k]] = depth[node] + 1
                queue[tail] = targets[k]
                tail += 1
    return depth


def union_find(edges, count):
    parent = np.arange(count)
    for k in range(len(edges)):
        a, b = edges[k, 0], edges[k, 1]
        while parent[a] != a:
            parent[a] = parent[parent[a]]
            a = parent[a]
        while parent[b] != b:
            b = parent[b]
        parent[max(a, b)] = min(a, b)
    return parent


def biquad(x, b, a):
    y = np.zeros(len(x))
    for i in range(2, len(x)):
        y[i] = b[0] * x[i] + b[1] * x[i - 1] + b[2] * x[i - 2] - a[0] * y[i - 1] - a[1] * y[i - 2]
    return y


def autocorrelation(x, lags):
    found = np.zeros(lags)
    for lag in range(lags):
        for i in range(len(x) - lag):
            found[lag] += x[i] * x[i + lag]
    return found


def histogram(x, bins):
    counts = np.zeros(bins, np.int64)
    for value in x:
        counts[min(int(value * bins), bins - 1)] += 1
    return counts


def convolution(image, weights):
    size = len(weights)
    out = np.zeros((image.shape[0] - size + 1, image.shape[1] - size + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for p in range(size):
                for q in range(size):
                    out[i, j] += image[i + p, j + q] * weights[p, q]
    return out


def max_pool(image):
    out = np.empty((image.shape[0] // 2, image.shape[1] // 2))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = image[2 * i : 2 * i + 2, 2 * j : 2 * j + 2].max()
    return out


def checksum(data):
    crc = 0xFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xA001 if crc & 1 else crc >> 1
    return crc


def bit_counts(words):
    counts = np.zeros(len(words), np.int64)
    for i in range(len(words)):
        word = words[i]
        while word:
            word &= word - 1
            counts[i] += 1
    return counts


def insertion_sort(x):
    a = x.copy()
    for i in range(1, len(a)):
        value, j = a[i], i - 1
        while j >= 0 and a[j] > value:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = value
    return a


def arguments():
    rng = np.random.default_rng(0)
    random, integers = rng.random, rng.integers
    starts = np.concatenate([[0], integers(1, 10, 50_000).cumsum()])
    return {
        matrix_product: (random((150, 150)), random((150, 150))),
        forward_substitution: (random((1000, 1000)) + 1000 * np.eye(1000), random(1000)),
        gram_schmidt: (random((150, 300)),),
        wave: (random(4000), 500),
        life: (integers(0, 2, (128, 128)), 20),
        diffusion: (random((80, 80, 80)),),
        knapsack: (integers(1, 100, 300), random(300), 5000),
        common_subsequence: (integers(0, 4, 1000), integers(0, 4, 1000)),
        viterbi: (random((32, 32)), random((2000, 32))),
        shortest_paths: (random((150, 150)),),
        breadth_first: (starts, integers(0, 50_000, starts[-1])),
        union_find: (integers(0, 50_000, (50_000, 2)), 50_000),
        biquad: (random(500_000), np.array([0.2, 0.4, 0.2]), np.array([-0.4, 0.2])),
        autocorrelation: (random(20_000), 100),
        histogram: (random(1_000_000), 64),
        convolution: (random((256, 256)), random((5, 5))),
        max_pool: (random((800, 800)),),
        checksum: (integers(0, 256, 100_000),),
        bit_counts: (integers(0, 2**40, 100_000),),
        insertion_sort: (random(3000),),
    }
