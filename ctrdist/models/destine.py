from ctrdist.models.autoint import AutoInt


class DESTINE(AutoInt):
    """AutoInt with each score split into a centred pairwise term and a unary one (Xu et al., CIKM 2021)."""

    disentangled = True
