"""Which numeric ops the tests compare with TensorFlow."""

import pytest


def _names(text):
    return text.split()


UNARY = _names("""Abs Neg Conj Real Imag IsNan IsInf IsFinite LogicalNot Invert PopulationCount
    Square Sqrt Reciprocal Inv Floor Ceil Rint Round Sign Relu Relu6 Exp ComplexAbs Angle Rsqrt
    Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf Erfc Lgamma
    Sigmoid Softplus Softsign Elu Selu""")
BINARY = _names("""BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift Complex Add AddV2 Sub Mul
    Div RealDiv TruncateDiv FloorDiv Mod TruncateMod FloorMod SquaredDifference DivNoNan MulNoNan
    Maximum Minimum Xdivy Pow Atan2 Xlogy Xlog1py Less LessEqual Greater GreaterEqual Equal
    NotEqual LogicalAnd LogicalOr""")
# TensorFlow also computes these on complex numbers, where graphfold declines.
OF_REALS = _names("""Sqrt Rsqrt Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh
    Acosh Atanh Sigmoid Pow Xlogy Xlog1py""")


def covers(*ops):
    """Mark a test as the one that compares these ops' kernels with TensorFlow."""

    def mark(test):
        test.covers = ops
        return test

    return mark


def each(*ops):
    """Run a test once for each of these ops, which it covers."""
    return lambda test: covers(*ops)(pytest.mark.parametrize("op", ops)(test))
