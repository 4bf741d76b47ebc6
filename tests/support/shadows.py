"""Shadows as an operator's environment would set them."""


def shadow_env(name, model, **settings):
    prefix = f"KESTREL_SHADOWS__{name.upper()}__"
    return {prefix + key.upper(): str(value) for key, value in model.settings(**settings).items()}
