"""The mixture in RooFit, for peers.py. It runs in a Python that has ROOT."""

import json
import sys

import numpy as np
import ROOT
from timing import RANGE, START, fastest

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
x = ROOT.RooRealVar("x", "x", *RANGE)
data = ROOT.RooDataSet.from_numpy({"x": np.load(sys.argv[1])}, [x])


def fit():
    z = ROOT.RooRealVar("z", "z", START["z"], 0, 1)
    mu = ROOT.RooRealVar("mu", "mu", START["mu"], *RANGE)
    sigma = ROOT.RooRealVar("sigma", "sigma", START["sigma"], 0.01, 1)
    slope = ROOT.RooRealVar("slope", "slope", -1 / START["tau"], -10, 0)
    peak, tail = ROOT.RooGaussian("peak", "", x, mu, sigma), ROOT.RooExponential("tail", "", x, slope)
    ROOT.RooAddPdf("sum", "", [peak, tail], [z]).fitTo(data, EvalBackend="cpu", PrintLevel=-1)
    return mu.getVal(), mu.getError()


print(json.dumps([ROOT.gROOT.GetVersion(), *fastest(fit)]))
