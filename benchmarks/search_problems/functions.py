"""These are the models and templates that are too long for a formula, or that need a loop or a table."""

import numpy as np

LIGHT_SPEED = 299_792.458  # in km/s


def radial_velocity(x, period, periastron, ecc, omega, k, gamma):
    """Return the velocity of a star with one planet. Six of Newton's steps solve Kepler's equation."""
    mean = 2 * np.pi * (x - periastron) / period
    eccentric = mean + ecc * np.sin(mean)
    for _ in range(6):
        eccentric = eccentric - (eccentric - ecc * np.sin(eccentric) - mean) / (1 - ecc * np.cos(eccentric))
    true = 2 * np.arctan2(np.sqrt(1 + ecc) * np.sin(eccentric / 2), np.sqrt(1 - ecc) * np.cos(eccentric / 2))
    return gamma + k * (np.cos(true + omega) + ecc * np.cos(omega))


def transit(x, period, epoch, duration, depth, flux):
    """Return the light of a star with a transiting planet, whose ingress takes about a fifth of the duration."""
    from_centre = (x - epoch + period / 2) % period - period / 2
    covered = (1 - np.tanh(10 * (np.abs(from_centre) / duration - 0.5))) / 2
    return flux * (1 - depth * covered)


def _stellar_spectrum():
    """Return the wavelengths in nm, and the flux, of a spectrum with 80 absorption lines."""
    rng = np.random.default_rng(0)
    wavelengths = np.linspace(499, 506, 3500)
    places = rng.uniform(499, 506, 80)
    depths = rng.exponential(0.4, 80)
    lines = depths * np.exp(-((wavelengths[:, None] - places) ** 2) / (2 * 0.012**2))
    return wavelengths, np.exp(-lines.sum(axis=1))


WAVELENGTHS, STELLAR_FLUX = _stellar_spectrum()


def doppler_shifted(x, velocity, level, slope):
    """Return the stellar spectrum of a receding star, on a sloping continuum."""
    return (level + slope * (x - 502.5)) * np.interp(x / (1 + velocity / LIGHT_SPEED), WAVELENGTHS, STELLAR_FLUX)


PULSE_TIMES = np.linspace(0, 12, 241)
PULSE_HEIGHTS = PULSE_TIMES**2 * np.exp(-1.2 * PULSE_TIMES) * (1 + 0.5 * np.cos(2.5 * PULSE_TIMES))


def stretched_pulse(x, height, arrival, stretch, pedestal):
    """Return a tabulated pulse that rings, shifted and stretched in time."""
    return pedestal + height * np.interp((x - arrival) / stretch, PULSE_TIMES, PULSE_HEIGHTS)


def _sphere(q, radius):
    """Return the scattering amplitude of a uniform sphere, up to a constant factor."""
    phase = q * radius
    return 3 * (np.sin(phase) - phase * np.cos(phase)) / q**3


def core_shell(x, scale, radius, thickness, contrast, background):
    """Return the small-angle scattering of a coated sphere. The core's contrast is in units of the shell's."""
    outer = radius + thickness
    amplitude = (contrast - 1) * _sphere(x, radius) + _sphere(x, outer)
    return scale * (amplitude / outer**3) ** 2 + background


def one_coupling(x):
    """Return the templates of |standard + c new|², where the new amplitude gains with the energy x."""
    standard = 20 * np.exp(-2 * x)
    new = standard * (0.2 + 0.5 * x**2)
    return {"standard": standard**2, "linear": 2 * standard * new, "square": new**2}


def two_couplings(x):
    """Return the templates of |standard + c first + d second|², whose new amplitudes depend differently on x."""
    standard = 60 * np.exp(-1.5 * x)
    first = standard * (0.1 + 0.7 * x**2)
    second = standard * (0.5 - 0.4 * x)
    return {
        "standard": standard**2,
        "linear_c": 2 * standard * first,
        "square_c": first**2,
        "linear_d": 2 * standard * second,
        "square_d": second**2,
        "mixed": 2 * first * second,
    }
