//! The example `row_kernels`, as a user's package that depends on opwright by git URL.

use crate::scratch::{Scratch, variable};

#[test]
#[ignore = "needs OPWRIGHT_GIT_URL, OPWRIGHT_PYTHON_PATH and g++, and builds for minutes"]
fn each_op_agrees_with_pytorch_on_the_cpu_and_through_the_stand_ins() {
    let (url, libraries) = (variable("OPWRIGHT_GIT_URL"), variable("OPWRIGHT_PYTHON_PATH"));
    let project = Scratch::new();
    // With the features of a crate from `opwright new`, it shares the tutorial's build.
    let manifest = format!(
        "[package]\nname = 'row_kernels'\nversion = '0.1.0'\nedition = '2024'\n\
         [lib]\ncrate-type = ['cdylib']\n\
         [features]\npython = ['dep:opwright-python']\n\
         [build-dependencies]\nopwright-codegen = {{ git = '{url}' }}\n\
         [dependencies]\nopwright-python = {{ git = '{url}', optional = true }}\n\
         opwright = {{ git = '{url}', default-features = false, features = ['cuda', 'full-runtime'] }}\n"
    );
    project.write("Cargo.toml", &manifest);
    let printed = project.succeed(&format!(
        r#"cp -r "$CHECKOUT"/examples/row_kernels/{{src,build.rs,ops.yaml,pyproject.toml,*.py}} .
        python3 -m venv .venv
        . .venv/bin/activate
        pip install .
        export PYTHONPATH={libraries:?}
        cp "$CHECKOUT/tests/outside/row_kernels_in_pytorch.py" .
        python row_kernels_in_pytorch.py
        python reference.py cases.pickle
        python compare.py cases.pickle cpu
        "$CHECKOUT/tests/cuda/stand-ins/run" python compare.py cases.pickle cuda:0"#
    ));
    let expected = "the patched model agrees\n9 ops agree with PyTorch on cpu\n9 ops agree with PyTorch on cuda:0\n";
    assert!(expected.lines().all(|line| printed.contains(line)), "{printed}");
}
