from jax import lax


def loop(body, start, length):
    (_, carry), outputs = lax.scan(
        lambda state, _: body.step(body.consts, state), (0, list(start)), length=length
    )
    return [*carry, *outputs], "roll", ""
