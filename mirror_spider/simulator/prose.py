"""Made-up titles and abstracts that compress about as well as real ones."""

from random import Random

_TERM_TEXT = """
    abelian absorption accretion adaptive adiabatic adversarial algebra algorithm alignment amplitude
    analysis anisotropy anomaly approximation architecture asymptotic attention attractor bandwidth baryon
    baseline basis Bayesian benchmark bias bifurcation binary boson bound boundary cache calibration
    capacity cascade category causal cavity channel chaotic chiral circuit classifier cluster coefficient
    coherence cohomology collision compact compiler complexity compression condensate conformal conjecture
    consensus constraint continuum convergence convex correlation cosmic coupling covariance criterion
    critical crystal curvature dataset decay decoder decomposition defect deformation density derivative
    detector diffusion dimension dipole discrete disorder dispersion distribution domain duality dynamics
    efficient eigenvalue elastic electron elliptic embedding emission empirical encoder energy ensemble
    entanglement entropy equation equilibrium ergodic error estimator evolution excitation expansion
    experiment exponent factorisation feedback fermion field filter finite fluctuation fluid flux formalism
    fractional framework frequency functor galaxy gauge generative geodesic geometry gradient graph gravity
    halo harmonic heuristic hierarchy homotopy horizon hybrid hyperbolic identity inequality inference
    inflation instability integral interaction interface invariant inverse isotope iteration kernel kinetic
    language latency lattice layer learning lensing likelihood linear locality luminosity magnetic manifold
    mapping martingale matrix measurement mechanism memory method metric microscopic mixture model modular
    molecule momentum monotone network neural neutrino noise nonlinear nuclear numerical observable operator
    optical optimal orbit oscillation parallel parameter particle partition periodic perturbation phase
    photon planar plasma polarisation policy polynomial posterior potential precision prediction probability
    projection propagation protocol pulsar quantum quark query radiation random recursion redshift regime
    regression regularity relaxation representation resolution resonance retrieval rigidity robust rotation
    sampling scalar scaling scattering scheduler semantic sensitivity sequence signal simulation singular
    soliton solver sparse spectral spectrum spin stability statistic stellar stochastic storage structure
    subgroup surface survey symmetry synthesis temperature tensor theorem thermal threshold throughput
    topology trajectory transform transition transport turbulence uncertainty uniform universal vacuum
    variance variational vector velocity vertex viscosity vortex wavelet weighted workload yield
"""
_LINK_TEXT = """
    a across allows an and and are as at between bounds by explains for from gives improves in in is its of
    of of on over predicts reduces shows that the the the the to to under when which with without yields
"""
_TERMS = _TERM_TEXT.split()
_LINKS = _LINK_TEXT.split()
_WORDS = _TERMS + _LINKS * 4

#: Characters that the two forms of JSON spell differently: DEL, and some of two, three and four bytes. The keys sort
#: in one order by code point, and in others by UTF-16 unit or once they are escaped.
BEYOND_ASCII = {"z": "\x7f", "\u00e9": "\u00e9", "\uff21": "\u2028", "\U0001d400": "\U0001d400"}
ACCENTED_AUTHOR = "Simulated \u00c1uthor \u738b"


def title(random: Random) -> str:
    first, second = (" ".join(random.sample(_TERMS, random.randint(2, 4))).title() for _ in range(2))
    return f"{first} {random.choice(('for', 'in', 'of', 'with', 'and', 'from'))} {second}"


def sentence(random: Random) -> str:
    words = random.choices(_WORDS, k=random.randint(10, 22))
    return f"The {' '.join(words)} {random.choice(_TERMS)}."


def abstract(random: Random) -> str:
    return " ".join(sentence(random) for _ in range(random.randint(4, 7)))


def authors(random: Random) -> str:
    return ", ".join(f"Simulated Author {random.randint(1, 9999)}" for _ in range(random.randint(1, 6)))
