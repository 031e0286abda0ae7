//! The Python package `opwright`. A package of your own ops takes the same line.

use opwright::ops;

opwright_python::package!(opwright);
