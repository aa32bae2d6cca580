//! What a device can do at best.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};

use crate::analysis::tensors::Precision;

static SHIPPED: LazyLock<Vec<Line>> =
    LazyLock::new(|| parse(include_str!("peaks.txt")).expect("a test parses the shipped peaks"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peaks {
    pub bytes_per_ns: f64,
    /// By [`Precision`].
    teraflops: [Option<f64>; 7],
}

impl Peaks {
    pub fn flops_per_ns(&self, precision: Precision) -> Option<f64> {
        self.teraflops[precision as usize].map(|teraflops| teraflops * 1000.0)
    }
}

#[derive(Debug)]
struct Line {
    words: Vec<String>,
    peaks: Option<Peaks>,
}

/// The user's devices, then the shipped ones.
#[derive(Debug, Default)]
pub struct DevicePeaks {
    own: Vec<Line>,
}

impl DevicePeaks {
    pub fn with_own(lines: &str) -> Result<Self> {
        Ok(DevicePeaks { own: parse(lines)? })
    }

    pub fn of(&self, device_name: &str) -> Option<Peaks> {
        let name = words(device_name);
        let mut lines = self.own.iter().chain(SHIPPED.iter());
        lines.find(|line| line.words.iter().all(|word| name.contains(word)))?.peaks
    }
}

fn words(name: &str) -> Vec<String> {
    let words = name.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

fn parse(text: &str) -> Result<Vec<Line>> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(|line| line.split('#').next().unwrap_or(line).trim());
    let lines = lines.zip(1..).filter(|(line, _)| !line.is_empty());
    lines.map(|(line, number)| parse_line(line).with_context(|| format!("line {number}"))).collect()
}

fn parse_line(line: &str) -> Result<Line> {
    const FIGURES: usize = 8;
    let fields: Vec<&str> = line.split_whitespace().collect();
    ensure!(
        fields.len() > FIGURES,
        "a line is the GB/s, the TFLOP/s of fp64, fp32, tf32, fp16, bf16, fp8 and int8, and then the device's name"
    );
    let mut figures = [None; FIGURES];
    for (figure, &field) in figures.iter_mut().zip(&fields).filter(|&(_, &field)| field != "-") {
        let number = field.parse().ok().filter(|&number: &f64| number.is_finite() && number > 0.0);
        *figure = Some(number.with_context(|| format!("`{field}` is neither a positive number nor `-`"))?);
    }
    let [bandwidth, teraflops @ ..] = figures;
    Ok(Line {
        words: words(&fields[FIGURES..].join(" ")),
        peaks: bandwidth.map(|bytes_per_ns| Peaks { bytes_per_ns, teraflops }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_known_by_the_whole_words_of_its_name() {
        let bandwidth = |name| DevicePeaks::default().of(name).map(|peaks| peaks.bytes_per_ns);
        assert_eq!(bandwidth("NVIDIA A100-PCIE-40GB"), Some(1555.0));
        assert_eq!(bandwidth("NVIDIA A100 80GB PCIe"), Some(1935.0));
        assert_eq!(bandwidth("NVIDIA A100-SXM4-80GB"), Some(2039.0));
        for name in ["Tesla V100-SXM2-32GB", "Tesla T4", "NVIDIA L4", "NVIDIA L40S", "NVIDIA H100 80GB HBM3"] {
            assert!(bandwidth(name).is_some(), "{name}");
        }
        for name in ["H200", "B200", "AMD Instinct MI210", "AMD Instinct MI250X/MI250", "MI300X", "MI350X"] {
            assert!(bandwidth(name).is_some(), "{name}");
        }
        for name in ["NVIDIA L40", "NVIDIA GH200 480GB", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", ""] {
            assert_eq!(bandwidth(name), None, "{name}");
        }
    }

    #[test]
    fn a_users_lines_go_first_and_their_faults_are_named() {
        let peaks = DevicePeaks::with_own("# ours\n10 - 2 - - - - - h100").unwrap().of("NVIDIA H100 PCIe").unwrap();
        assert_eq!(peaks.flops_per_ns(Precision::Fp32), Some(2000.0));
        assert!(DevicePeaks::with_own("1 1 1 1 1 1 1 1 *").unwrap().of("").is_some());
        let error = |text| format!("{:#}", DevicePeaks::with_own(text).unwrap_err());
        assert!(error("\n0 1 1 1 1 1 1 1 H100").starts_with("line 2: `0`"));
        assert!(error("3350 H100").starts_with("line 1: a line is"));
    }
}
