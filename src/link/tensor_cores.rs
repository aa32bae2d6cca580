//! Which kernels use Tensor Cores, and which ops could.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use regex::bytes::{Regex, RegexBuilder};

type Rule = (Regex, Option<bool>);

static SHIPPED: LazyLock<Vec<Rule>> =
    LazyLock::new(|| parse(include_str!("tensor_core_rules.txt")).expect("a test parses the shipped rules"));

/// The user's rules, then the shipped ones.
#[derive(Debug, Default)]
pub struct TensorCoreRules {
    own: Vec<Rule>,
}

impl TensorCoreRules {
    pub fn with_own(rules: &str) -> Result<Self> {
        Ok(TensorCoreRules { own: parse(rules)? })
    }

    pub fn uses_tensor_cores(&self, kernel_name: &str) -> Option<bool> {
        let fits = self.own.iter().chain(SHIPPED.iter()).find(|(pattern, _)| pattern.is_match(kernel_name.as_bytes()));
        fits.map_or(Some(false), |&(_, value)| value)
    }
}

fn parse(text: &str) -> Result<Vec<Rule>> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let rules = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    rules.map(|(line, number)| parse_rule(line).with_context(|| format!("line {number}"))).collect()
}

fn parse_rule(line: &str) -> Result<Rule> {
    let (value, pattern) = match line.split_once(char::is_whitespace) {
        Some(("true", pattern)) => (Some(true), pattern),
        Some(("false", pattern)) => (Some(false), pattern),
        Some(("null", pattern)) => (None, pattern),
        _ => bail!("a rule is `true`, `false` or `null`, and then a regular expression"),
    };
    Ok((RegexBuilder::new(pattern.trim()).unicode(false).build()?, value))
}

/// Whether an op of this name can run on Tensor Cores.
pub fn is_eligible(op_name: &str) -> bool {
    #[rustfmt::skip]
    const OPERATORS: &[&str] = &[
        "mm", "bmm", "mv", "addmm", "addmm_", "addmv", "addr", "addbmm", "baddbmm", "matmul", "chain_matmul",
        "linalg_multi_dot", "linear", "prelu", "_scaled_mm",
        "convolution", "_convolution", "convolution_backward", "conv1d", "conv2d", "conv3d", "conv_tbc",
        "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
        "lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell", "_thnn_fused_lstm_cell", "_thnn_fused_gru_cell",
    ];
    #[rustfmt::skip]
    const AUTOGRAD_NODES: &[&str] = &[
        "MmBackward", "MvBackward", "AddmmBackward", "AddmvBackward", "AddbmmBackward", "BmmBackward0",
        "CudnnConvolutionBackward", "CudnnConvolutionTransposeBackward",
    ];
    const ATTENTION: [&str; 4] =
        ["scaled_dot_product_", "flash_attention_", "efficient_attention_", "cudnn_attention_"];

    let Some(name) = op_name.strip_prefix("aten::") else { return AUTOGRAD_NODES.contains(&op_name) };
    let is_cudnn = name.strip_prefix("cudnn_convolution").is_some_and(|rest| {
        let rest = rest.strip_prefix("_transpose").unwrap_or(rest);
        ["", "_backward", "_backward_input", "_backward_weight"].contains(&rest)
    });
    is_cudnn || OPERATORS.contains(&name) || ATTENTION.iter().any(|kind| name.trim_start_matches('_').starts_with(kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_fits_decides() {
        let uses = |name| TensorCoreRules::default().uses_tensor_cores(name);
        assert_eq!(uses("ampere_fp16_s16816gemm_fp16_128x128"), Some(true));
        assert_eq!(uses("sm80_xmma_gemm_f32f32_tilesize64x32x8_ffma_aligna4"), Some(false));
        assert_eq!(uses("Cijk_Alik_Bljk_BBS_MT256x256x64_MI16x16x1"), Some(true));
        assert_eq!(uses("triton_tem_fused_mm_0"), None);
        assert_eq!(uses("vectorized_elementwise_kernel"), Some(false));
    }

    #[test]
    fn a_users_rules_go_first() {
        let rules = TensorCoreRules::with_own("# ours\ntrue ^triton_tem_\n").unwrap();
        assert_eq!(rules.uses_tensor_cores("triton_tem_fused_mm_0"), Some(true));
        assert!(format!("{:#}", TensorCoreRules::with_own("\nyes mm").unwrap_err()).starts_with("line 2"));
    }

    #[test]
    fn an_op_is_eligible_by_its_whole_name() {
        let eligible =
            ["aten::mm", "aten::cudnn_convolution_transpose_backward_input", "aten::_flash_attention_forward"];
        assert!(eligible.into_iter().all(is_eligible));
        assert!(!["aten::mm_out", "mm", "aten::cudnn_convolution_relu"].into_iter().any(is_eligible));
    }
}
