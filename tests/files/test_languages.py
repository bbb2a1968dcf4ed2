"""Numbers and arrays as each language writes and prints them."""

import shutil
import subprocess

import numpy as np
import pytest
import torch

from conformance.errors import InputError
from conformance.files.tensors import read_tensors

nan, inf = np.nan, np.inf
PAIR, SQUARE = [1.5, -2.5], [[1.5, 2.5], [3.5, 4.5]]
PAGES = np.stack([SQUARE, np.add(SQUARE, 4)], axis=-1)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "numbers.txt").write_text(text, encoding="utf-8")
        return read_tensors(tmp_path / "numbers.txt")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "const float y[2] __attribute__((aligned(16))) = {1.5f, -2.5f};",
        '__attribute__((section(".data"), aligned(4)))\nstatic const float y[2]\n    = {1.5F, -2.5L};',
        "const float y[2]\n  __attribute__((aligned(16))) =\n{\n  1.5f,\n  -2.5f\n};",
        "__declspec(align(32)) float y[] = {15e-1f, -25.e-1f};",
        "ALIGN(16) const float32_t y[1 * 2] PROGMEM = {(float)1.5, (float)(-2.5)};",
        "DECLARE_ALIGNED(16, const float, y)[2] = {1.5, -2.5};",
        "#define y {1.5, \\\n -2.5}",
        "y = [1.5 ...\n -2.5];",
        "DRAM_ATTR float y [N_OUT + 1] ALIGNED(8) = {+1.5, - 2.5};",
        "#define N 2\n#include <math.h>\n/* [3.5, 4.5]\n y[0] = 1 */\nfloat y[N] = {1.5, /* 9.5, */ -2.5};",
        '#pragma once\nextern "C" {\nextern float h[4];\nfloat y[2U] = { // 0.5 ]\n 1.5f16, -2.5f32 };\n}',
        "namespace data {\nalignas(16) constexpr std::array<float, 2> y = {{1.5f, -2.5f}};\n}  // namespace data",
        "[[gnu::aligned(16)]] std::vector<float> y{static_cast<float>(1.5), float(-2.5)};",
        "const float *y = (const float[2]){0x1.8p+0f, -0x1.4P1};",
        "auto y = std::vector<float>{1.5f, -2.500'000f};",
        "#[rustfmt::skip]\npub static y: [f32; 2] = [1.5_f32, -2.500_000f32];",
        "let mut y: Vec<f64> = vec![1.5f64, -2.5 as f64];",
        "const y: &'static [f32] = &[1.5, -2.5];",
        "[src/main.rs:3:5] y = [\n    1.5,\n    -2.5,\n]",
        "public class Data {\n  private static final float[] y = new float[] {1.5f, -2.5d};\n}",
        "double y[] = new double[]{1.5D, -0.25E1};",
        "val y = floatArrayOf(1.5f, -2.5f)",
        "export const y = new Float32Array([1.5, -2.5]);",
        "const y: number[] = Float32Array.of(1.5, -2.5);",
        "let y: [Float] = [1.5, -2.5]",
        "var y = SIMD2<Float>(1.5, -2.5)",
        "y := []float32{1.5, -2.5}",
        "y = [1.5f0, -25.0f-1]",
        "y = Float16[1.5, -2.5]",
        "y = 2-element Vector{Float32}:\n  1.5\n -2.5",
        "% outputs 1 2\ny = single([1.5 -2.5]); % [3.5]",
        "y =\n\n    1.5000   -2.5000\n",
        "y = np.array([1.5, -2.5], np.float32)",
        "y = <tf.Variable 'y:0' shape=(2,) dtype=float32, numpy=array([ 1.5, -2.5], dtype=float32)>",
        "y[0] = 0x1.8p+0\ny[1] = -0.25D+01 /* y[2] = 1.0 */",
    ],
)
def test_a_declaration_gives_its_name_and_its_values_alone(read, text):
    np.testing.assert_equal(read(text).arrays, {"y": PAIR})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("float y[2][2] = {1.5, 2.5, 3.5, 4.5};", {"y": SQUARE}),
        ("float y[][2] = {{1.5, 2.5}, {3.5, 4.5}};", {"y": SQUARE}),
        ("float a[1] = {1.5}, b[2] = {2.5, 3.5};\nconst float c = 4.5f;", {"a": [1.5], "b": [2.5, 3.5], "c": 4.5}),
        ("float y[1] = {1.5};\nint64_t n[3] = {0x10, 1'000LL, 7u};", {"y": [1.5], "n": [16, 1000, 7]}),
        ('float y[] = {NAN, -INFINITY, HUGE_VALF, __builtin_nanf("")};', {"y": [nan, -inf, inf, nan]}),
        ("float y[]{-std::numeric_limits<float>::infinity(), 1.5};", {"y": [-inf, 1.5]}),
        ("1.5 -nan(ind) 1.#INF00 -1.#IND00 1.#QNAN0", {"": [1.5, nan, inf, nan, nan]}),
        ("let y = [f32::NAN, f32::NEG_INFINITY, std::f32::INFINITY];", {"y": [nan, -inf, inf]}),
        ("float[] y = {Float.NaN, Float.NEGATIVE_INFINITY, 2f};", {"y": [nan, -inf, 2]}),
        ("let y: [Float] = [.nan, -.infinity, Float.infinity]", {"y": [nan, -inf, inf]}),
        ("y = [np.nan, float('-inf'), math.inf]", {"y": [nan, -inf, inf]}),
        ("[NaN32, -Inf32, 1.5f-1, 1.0f32]", {"": [nan, -inf, 0.15, 1e32]}),
        ("const H: [[f32; 2]; 2] = [[0.5; 2]; 2];", {"H": np.full((2, 2), 0.5)}),
        (
            "[<tf.Tensor: shape=(1,), dtype=float32, numpy=array([1.5], dtype=float32)>, tensor([2])]",
            {"0": [1.5], "1": [2]},
        ),
        ("y[0] = 1.5\nh = 2.5", {"y": [1.5], "h": 2.5}),
        ("[ 3n, 2n ]", {"": [3, 2]}),
        ("y = [1.5]\nmask = [True, False]", {"y": [1.5], "mask": [True, False]}),
        ("output[0]: [1.5, 2.5]", {"output": [1.5, 2.5]}),
        ("[[1.5, 2.5],\n [3.5, 4.5]]\nTensor[[2, 2], f32]", {"": SQUARE}),
        ("[1.5, 2.5, 3.5, 4.5]\nTensor[[2, 2], f32, cuda:0]\n[1.5]\nTensor[[1], Float]", {"0": SQUARE, "1": [1.5]}),
        ("[[1.5 2.5]\n [3.5 4.5]]\n(2, 2)\n", {"": SQUARE}),
        ("[[1.5, 2.5],\n [3.5, 4.5]], shape=[2, 2], strides=[2, 1], layout=Cc (0x5), const ndim=2", {"": SQUARE}),
        (
            'Tensor {\n data:\n[[1.5, 2.5],\n [3.5, 4.5]],\n shape: [2, 2],\n device: Cpu,\n kind: "Float",\n}',
            {"": SQUARE},
        ),
        ("Tensor {\n cpuData: Float32Array(4) [ 1.5, 2.5, 3.5, 4.5 ],\n dims: [ 2, 2 ],\n size: 4\n}", {"": SQUARE}),
        ("tf.constant([1.5, 2.5, 3.5, 4.5], shape=[2, 2])", {"": SQUARE}),
        ("[1.5 2.5; 3.5 4.5;;; 5.5 6.5; 7.5 8.5]", {"": PAGES}),
        (
            "2\u00d72\u00d72 Array{Float64, 3}:\n[:, :, 1] =\n 1.5 2.5\n 3.5 4.5\n\n[:, :, 2] =\n 5.5 6.5\n 7.5 8.5",
            {"": PAGES},
        ),
        ("y(:,:,1) =\n\n 1.5 2.5\n 3.5 4.5\n\n\ny(:,:,2) =\n\n 5.5 6.5\n 7.5 8.5\n", {"y": PAGES}),
        ("y =\n\n  2\u00d72 single matrix\n\n 1.5 2.5\n 3.5 4.5\n\nh =\n\n 1.5 -2.5", {"y": SQUARE, "h": PAIR}),
        (
            "ans =\n\n  Columns 1 through 2\n\n 1.5 2.5\n 4.5 5.5\n\n  Column 3\n\n 3.5\n 6.5",
            {"": np.arange(1.5, 7).reshape(2, 3)},
        ),
        ("0_0,0_1\n1.5,2.5\n3.5,4.5", {"": SQUARE}),
    ],
)
def test_names_shapes_and_values(read, text, expected):
    arrays = read(text).arrays
    assert {name: array.shape for name, array in arrays.items()} == {k: np.shape(v) for k, v in expected.items()}
    np.testing.assert_equal(arrays, expected)


@pytest.mark.parametrize(
    ("text", "values", "resolution"),
    [
        ("float y[] = {0.125f32, 0.5f};", [0.125, 0.5], [5e-4, 5e-4]),
        ("let y = [0.123_45_f32];", [0.12345], [5e-6]),
        ("Float32[1.25f-5]", [1.25e-5], [5e-8]),
        ("0x1.99999ap-4 0x1p+0", [np.float32(0.1), 1], [0, 0]),
        ("0x1.9ap-4 0x1.00p+0", [0.10009765625, 1], [2**-13, 2**-9]),
        ("y =\n\n   1.0e-03 *\n\n    0.1234         0\n", [1.234e-4, 0], [5e-8, 5e-8]),
        ("y(:,:,1) =\n 1.0e-03 *\n 0.1234\ny(:,:,2) =\n 0.0012", [1.234e-4, 0.0012], [5e-8, 5e-5]),
    ],
)
def test_the_last_digit_is_that_of_the_number_and_not_of_its_suffix(read, text, values, resolution):
    file = read(text)
    np.testing.assert_allclose(np.ravel(*file.arrays.values()), values, rtol=1e-15)
    np.testing.assert_allclose(np.ravel(*file.resolution.values()), resolution)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("float y[4] = {1.5, 2.5};", r"y\[4\] is given 2 values"),
        ("float y[2][3] = {{1.5, 2.5}, {3.5, 4.5}, {5.5, 6.5}};", r"y\[2\]\[3\] is given"),
        ("float y[1] = {1.5};\nfloat h[4] = {};", "braces of h are empty"),
        ("float y[] = {1.5, SCALE, 2.5};", "found 'SCALE'"),
        ("float y[] = {Q15(0.5), Q15(0.25)};", r"Q15\(...\)"),
        ("float y[] = {1.0f / 3, 2.5};", "expected a number"),
        ("float y[] = {(int)1.5, 2.5};", "expected a number"),
        ("int n[] = {010, 2};", "octal"),
        ("y = [1.5]\nh = new Float32Array(4)", r"Float32Array\(...\)"),
        ("float[] y = {1.5f};\nfloat[] h = new float[4];", "expected a number"),
        ("y = [1.5]\nh = np.zeros((2, 3))", r"np.zeros\(...\)"),
        ("y = exp([1.5, 2.5])", r"exp\(...\)"),
        ("y = reshape([1.5 2.5], 2, 1)", r"reshape\(...\)"),
        ("y = [1.5 2.5; 3.5 4.5]';", "expected a number"),
        ("y = [0:0.5:2]", "expected a number"),
        ("lengths = (3, 2)\nX = [1.5, 2.5]", r"lengths \(3, 2\) is the shape of no array"),
        ("[0.5; 4]", "repeated in Rust"),
        ("let h = [0.5; HIDDEN];", "how many numbers"),
        ("y = [1.5]\nh = [oops, 2.5]", "found 'oops'"),
        ("y[0] = 0.5\ny[1] = 1/3", "line 2: expected"),
        ("lengths: 3 2\n1.5 2.5\n3.5 4.5", "second array"),
        ("[1.5 2.5]\n(3, 2)", "shape of no array"),
        ("y =\n Columns 1 through 2\n 1.5 2.5\n Columns 5 through 6\n 3.5 4.5", "starts at column 5"),
        ("y(:,:,1) =\n 1.5\ny(:,:,3) =\n 2.5", "pages of y are missing"),
        ("3\u00d72 Matrix{Float32}:\n 1.5 2.5\n 3.5 4.5", r"shape \[3, 2\]"),
    ],
)
def test_what_is_unsure_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def show(x):
    """TorchScript prints with libtorch's own code."""
    print(x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 24), (2, 1, 2, 2), (2, 2, 12)], ids=str)
@pytest.mark.parametrize("scale", [1, 0.01, 1e-6, 1e6])
def test_libtorch(read, capfd, shape, scale):
    true = scale * np.random.default_rng(0).normal(size=shape)
    torch.jit.script(show)(torch.tensor(true))
    file = read(capfd.readouterr().out)
    assert file.arrays[""].shape == shape
    assert (np.abs(file.arrays[""] - true) <= file.resolution[""] * (1 + 1e-9)).all()
    assert file.resolution[""].max() < 1e-3 * np.abs(true).max()


# Each program prints these values in several ways, with a line of equals signs after each.
VALUES = np.float32([0.1, -1.2345678e-5, 12345.678, nan, inf, -inf])
C = r"""
#include <math.h>
#include <stdio.h>
int main(void) {
    float y[] = {0.1f, -1.2345678e-5f, 12345.678f, -NAN, INFINITY, -INFINITY};
    const char *styles[] = {"%f\n", "%g ", "%E,", "%a\n", "%.3A\t", "%+.9f;", "%#.3g "};
    for (int s = 0; s < 7; s++, puts("\n====")) for (int i = 0; i < 6; i++) printf(styles[s], y[i]);
    for (int i = 0; i < 6; i++) printf("y[%d] = %a\n", i, y[i]);
}"""
CPP = r"""
#include <cmath>
#include <iostream>
int main() {
    float y[] = {0.1f, -1.2345678e-5f, 12345.678f, NAN, INFINITY, -INFINITY};
    for (auto style : {std::defaultfloat, std::scientific, std::fixed, std::hexfloat}) {
        for (float value : y) std::cout << style << value << ' ';
        std::cout << "\n====\n";
    }
}"""
RUST = r"""
fn main() {
    let y = [0.1f32, -1.2345678e-5, 12345.678, f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    println!("{y:?}\n====\n{y:#?}\n====\n{y:.3?}\n====\n{:?}\n====", Some(vec![y]));
    for value in y { println!("{value:e}") }
}"""
JAVA = r"""
import java.util.Arrays;
class Main { public static void main(String[] arguments) {
    float[] y = {0.1f, -1.2345678e-5f, 12345.678f, Float.NaN, 1 / 0f, -1 / 0f};
    System.out.println(Arrays.toString(y) + "\n====\n" + Arrays.deepToString(new float[][] {y}) + "\n====");
    for (float value : y) System.out.println(Float.toHexString(value));
    System.out.println("====");
    for (float value : y) System.out.printf(java.util.Locale.GERMANY, "%.5e;", value);
}}"""
JAVASCRIPT = """
const y = new Float32Array([0.1, -1.2345678e-5, 12345.678, NaN, Infinity, -Infinity]);
for (const form of [y, Array.from(y), {y}, [y], y.join(), {data: y, dims: [2, 3], type: "float32"}]) {
    console.log(form);
    console.log("====");
}"""
PROGRAMS = {
    "gcc": ("main.c", C),
    "g++": ("main.cpp", CPP),
    "rustc": ("main.rs", RUST),
    "java": ("Main.java", JAVA),
    "node": ("main.js", JAVASCRIPT),
}


@pytest.mark.parametrize("tool", PROGRAMS)
def test_what_real_programs_print(read, tmp_path, tool):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    name, source = PROGRAMS[tool]
    (tmp_path / name).write_text(source)
    command = [tool, name]
    if tool not in ("java", "node"):
        subprocess.run([*command, "-o", "main"], cwd=tmp_path, check=True)
        command = [tmp_path / "main"]
    printouts = subprocess.check_output(command, cwd=tmp_path, text=True).strip("=\n").split("====")
    assert len(printouts) >= 4
    for printout in printouts:
        file = read(printout)
        values, resolution = np.ravel(*file.arrays.values()), np.ravel(*file.resolution.values())
        np.testing.assert_array_equal(values[3:], VALUES[3:], printout)
        assert (np.abs(values[:3] - VALUES[:3]) <= resolution[:3] + np.abs(np.spacing(VALUES[:3])) / 2).all(), printout
        assert resolution[0] < 1e-3, printout
