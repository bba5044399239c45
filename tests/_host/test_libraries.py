"""Real libraries inside decorated code, and in its loops and branches."""

import diffrax
import einops
import equinox as eqx
import flax.linen as nn
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from behaviour import f32, noise, same_as_python
from cyreal.loader import DataLoader
from cyreal.sources import ArraySource
from cyreal.transforms import BatchTransform
from flax import nnx
from flax.errors import TraceContextError
from flax.training.early_stopping import EarlyStopping
from flax.training.train_state import TrainState
from oracle import refused

from autojit import autojit

# Flax NNX


class Noisy(nnx.Module):
    def __init__(self):
        self.gain = nnx.Param(jnp.ones(2))
        self.norm = nnx.BatchNorm(2, rngs=nnx.Rngs(0))
        self.drop = nnx.Dropout(0.3, rngs=nnx.Rngs(0))

    def __call__(self, x):
        return self.drop(self.norm(x) * self.gain)


@same_as_python(size=900)
def test_an_nnx_epoch_trains_skips_bad_batches_and_evaluates(jit):
    @jit
    def epoch(model, optimizer, metric, batches):
        model.train()
        for batch in batches:
            loss, grads = nnx.value_and_grad(lambda m: jnp.mean(m(batch) ** 2))(model)
            if batch[0, 0] > 0:
                optimizer.update(model, grads)
                metric.update(values=loss)
        model.eval()
        return metric.compute(), model(batches[0])

    model, metric = Noisy(), nnx.metrics.Average()
    optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)
    model.eval()
    results = [epoch(model, optimizer, metric, noise(6, 3, 2)) for _ in range(2)]
    return results, model.gain[...], model.norm.mean[...], optimizer.step[...]


@same_as_python(compiles=3)
def test_modes_and_surgery_between_calls_are_seen(jit):
    model, x = Noisy(), noise(3, 2)
    forward = jit(model)
    seen = [forward(x), forward(x)]
    model.eval()
    seen.append(forward(x))
    model.drop = nnx.relu
    return seen, forward(x)


@same_as_python()
def test_a_target_network_is_synchronised_under_a_traced_condition(jit):
    @jit
    def sync(online, target, now):
        if now:
            nnx.update(target, nnx.state(online))
        online.gain[...] += 1

    online, target = Noisy(), Noisy()
    return [(sync(online, target, jnp.asarray(now)), target.gain[...]) for now in (0, 1, 0)]


@same_as_python()
def test_nnx_transformations_and_streams_work_in_a_loop(jit):
    @nnx.jit
    def perturb(model, rngs):
        model.gain[...] += rngs.normal((2,))

    @jit
    def wander(model, rngs):
        for _ in range(6):
            perturb(model, rngs)

    model, rngs = Noisy(), nnx.Rngs(1)
    return wander(model, rngs), wander(model, rngs), model.gain[...], rngs()


@same_as_python()
def test_a_decorated_nnx_method_is_differentiated_from_outside(jit):
    class Kink(nnx.Module):
        def __init__(self):
            self.w, self.calls = nnx.Param(f32(2)), nnx.Variable(jnp.int32(0))

        @jit.method
        def __call__(self, x):
            self.calls[...] += 1
            return self.w * x if x > 0 else self.w[...] ** 2

    model = Kink()
    return [nnx.grad(lambda m: m(f32(x)))(model).w[...] for x in (3, -3)], model.calls[...]


@same_as_python()
def test_an_array_first_set_inside_is_part_of_the_nnx_state(jit):
    class Lazy(nnx.Module):
        @jit.method
        def build(self, x):
            self.scale = 2 * x

    model = Lazy()
    model.build(noise(2))
    return jax.tree.leaves(nnx.state(model))


# Equinox and optax


@same_as_python(size=300)
def test_an_equinox_model_trains_and_the_best_is_kept(jit):
    optimizer = optax.sgd(0.9, momentum=0.5)

    @jit
    def fit(model, batches):
        state, best, lowest = optimizer.init(eqx.filter(model, eqx.is_array)), model, jnp.inf
        for batch in batches:
            loss, grads = eqx.filter_value_and_grad(lambda m: jnp.sum(m(batch) ** 2))(model)
            if loss < lowest:
                best, lowest = model, loss
            updates, state = optimizer.update(grads, state)
            model = eqx.apply_updates(model, updates)
        return best, lowest

    best, lowest = fit(eqx.nn.Linear(2, 1, key=jax.random.key(0)), noise(12, 2))
    return best.weight, best.in_features, lowest


@same_as_python(compiles=2)
def test_equinox_state_is_threaded_through_a_loop(jit):
    class Tally(eqx.Module):
        index: eqx.nn.StateIndex

        def __init__(self):
            self.index = eqx.nn.StateIndex(f32(0))

        @jit.method
        def __call__(self, xs, state):
            for x in xs:
                state = state.set(self.index, state.get(self.index) + x)
            return state

    tally, state = eqx.nn.make_with_state(Tally)()
    return tally(noise(6), tally(noise(6), state)).get(tally.index)


@same_as_python(compiles=2)
def test_optax_takes_a_changing_rate_and_step(jit):
    schedule = optax.cosine_decay_schedule(1.0, 8)

    @jit
    def step(w, rate, count):
        optimizer = optax.sgd(rate)
        updates, _ = optimizer.update(w * schedule(count), optimizer.init(w))
        return optax.apply_updates(w, updates)

    return [step(noise(2), 0.1 * (count + 1), count) for count in range(4)]


# Libraries with state of their own


@same_as_python(compiles=3)
def test_a_linen_train_state_steps_in_a_loop(jit):
    model, x = nn.Dense(1), noise(2)

    @jit
    def train(state):
        for _ in range(5):
            grads = jax.grad(lambda params: state.apply_fn(params, x).sum() ** 2)(state.params)
            state = state.apply_gradients(grads=grads)
        return state

    params = {"params": {"bias": jnp.zeros(1), "kernel": noise(2, 1)}}
    state = train(train(TrainState.create(apply_fn=model.apply, params=params, tx=optax.sgd(0.1))))
    return state.params, state.step


@same_as_python()
def test_linen_names_sows_and_draws_once_an_iteration(jit):
    class Stack(nn.Module):
        @nn.compact
        def __call__(self, x):
            for i in range(5):
                x = x * self.param(f"gain{i}", lambda _: f32(2))
                x += jax.random.normal(self.make_rng("params"))
                self.sow("seen", "x", x)
            return x

    return jit(lambda key: Stack().init_with_output(key, f32(1)))(jax.random.key(0))


@same_as_python()
def test_haiku_names_and_draws_once_an_iteration(jit):
    class Gain(hk.Module):
        def __call__(self, x):
            return x * hk.get_parameter("gain", (), init=jnp.ones)

    @hk.transform
    def stack(x):
        for _ in range(5):
            x = Gain()(x) + jax.random.normal(hk.next_rng_key())
        return x

    params = jit(stack.init)(jax.random.key(0), f32(1))
    return params, jit(stack.apply)(params, jax.random.key(0), f32(1))


def test_haiku_state_set_under_a_traced_condition_is_refused():
    @hk.transform_with_state
    def reset(x):
        if x > 3:
            hk.set_state("level", f32(0))
        return hk.get_state("level")

    with refused("conditional-host-state"):
        autojit(lambda x: reset.apply({}, {"~": {"level": f32(1)}}, None, x))(f32(0))


@pytest.mark.parametrize("warm", [False, True])
def test_a_linen_layer_made_for_a_module_outside_the_call_is_refused(warm):
    @autojit
    def block(x):
        return x + nn.Dense(2).features

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(2)(block(x))

    if warm:
        block(noise(2))
    with refused("hidden-state"):
        Net().init(jax.random.key(0), noise(2))


def test_flax_still_objects_to_a_change_across_a_transformation():
    norm = nnx.BatchNorm(2, rngs=nnx.Rngs(0))
    slope = jax.grad(lambda x: norm(x).sum())
    for fn in slope, autojit(slope):
        with pytest.raises(TraceContextError):
            fn(noise(3, 2))


@same_as_python(compiles=2)
def test_a_linen_loop_skips_the_updates_whose_loss_is_not_finite(jit):
    net, rows = nn.Dense(1), noise(7, 2)
    params = net.init(jax.random.key(0), rows)
    state = TrainState.create(apply_fn=net.apply, params=params, tx=optax.adam(0.1))

    @jit
    def fit(state, rows):
        for row in rows:
            loss, slopes = jax.value_and_grad(lambda p: net.apply(p, row).sum())(state.params)
            if jnp.isfinite(loss):
                state = state.apply_gradients(grads=slopes)
        return state.step, state.params

    return fit(state, rows.at[::2].set(jnp.nan)), fit(state, rows * jnp.nan)


# Others


@same_as_python(compiles=2)
def test_a_diffrax_solver_steps_in_a_loop_with_a_changing_rate(jit):
    @jit
    def decay(y, rate):
        term, solver = diffrax.ODETerm(lambda t, y, _: -rate * y * t), diffrax.Euler()
        for i in range(8):
            y, *_ = solver.step(term, 0.1 * i, 0.1 * (i + 1), y, None, None, False)
        return y

    return [decay(f32(1), rate) for rate in (1.0, 2.0, 3.0)]


@same_as_python(size=60)
def test_einops_rearranges_in_a_loop(jit):
    @jit
    def mix(x, heads):
        for _ in range(40):
            pooled = einops.reduce(x, "a (h d) -> a d", "mean", h=heads)
            x = (x + einops.repeat(pooled, "a d -> a (h d)", h=heads)) / 2
        return x

    return mix(noise(2, 4), 2)


@same_as_python(size=900)
def test_a_cyreal_epoch_is_one_loop(jit):
    source = ArraySource({"x": np.arange(22, dtype=np.float32)}, ordering="shuffle")
    loader = DataLoader([source, BatchTransform(batch_size=4)])
    advance = jax.jit(loader.next)  # Plain `next` compiles again at every step.

    @jit
    def epoch(state):
        level = 0
        for _ in range(loader.steps_per_epoch):
            batch, state, mask = advance(state)
            level = 0.5 * level + jnp.sum(batch["x"] * mask)
        return level

    return epoch(loader.init_state(jax.random.key(0)))


@same_as_python()
def test_flaxs_early_stopping_ends_a_loop(jit):
    @jit
    def fit(x):
        stopper = EarlyStopping(min_delta=0.05, patience=2)
        for step in range(100):
            x = 0.8 * x
            stopper = stopper.update(x.sum())
            if stopper.should_stop:
                break
        return step, stopper.best_metric, stopper.patience_count

    return [fit(jnp.full(2, start)) for start in (1.0, 9.0)]


class Holder(eqx.Module):
    value: object


@pytest.mark.parametrize(
    "tree",
    [
        lambda x: {"w": x * 2 if x.sum() > 0 else None},
        lambda x: {"w": np.array(x) if x.sum() > 0 else None},
        lambda x: Holder(1.0 if x.sum() > 0 else x[0]),
    ],
)
def test_equinox_is_refused_a_leaf_that_is_an_array_on_some_paths(tree):
    with refused("sides-differ"):
        autojit(lambda x: eqx.filter(tree(x), eqx.is_array))(jnp.ones(2))
