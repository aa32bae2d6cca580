//! Checks the shipped rules, and how a user's file adds to them.

use super::pattern::{Name, Pattern};
use super::{Formula, Rules};
use crate::trace::{CallRole, CollectiveKind, OpRole, Precision};

fn with(text: &str) -> Rules {
    let mut rules = Rules::default();
    rules.add(text, None).unwrap();
    rules
}

fn refusal(text: &str) -> String {
    format!("{:#}", Rules::default().add(text, None).unwrap_err())
}

#[test]
fn fixed_strings_match_as_their_regular_expression_does() {
    let rules = Rules::default();
    let odd = ["a^b", "a$b", "(a|^b)c?$", r"\d", "(?:a)b", "a??b", "(?i)Ab|c", "^ab?.", "^ab*$", r"^a|\d"]
        .map(Pattern::shipped);
    let patterns: Vec<&Pattern> = rules.patterns().into_iter().chain(&odd).collect();
    let strings: Vec<&str> = patterns
        .iter()
        .flat_map(|pattern| pattern.literals())
        .chain(["d", "1", "a", "ab", "step[MIXED bs=1]"])
        .collect();
    assert!(strings.len() > 300, "the shipped rules are no longer compared as strings");
    let variants = |text: &&str| {
        let cut = text.chars().skip(1).collect();
        [text.to_string(), format!("x{text}"), format!("{text}x"), text.to_uppercase(), cut]
    };
    let names: Vec<String> = strings.iter().flat_map(variants).collect();
    for shipped in patterns {
        let compiled = Pattern::checked(&shipped.text).unwrap();
        for name in &names {
            assert_eq!(shipped.fits(&Name::new(name)), compiled.fits(&Name::new(name)), "{} on {name}", shipped.text);
        }
    }
}

#[test]
fn the_first_rule_that_fits_decides() {
    let uses = |name| Rules::default().kernel(name).uses_tensor_cores.flatten();
    assert_eq!(uses("ampere_fp16_s16816gemm_fp16_128x128"), Some(true));
    assert_eq!(uses("sm80_xmma_gemm_f32f32_tilesize64x32x8_ffma_aligna4"), Some(false));
    assert_eq!(uses("Cijk_Alik_Bljk_BBS_MT256x256x64_MI16x16x1"), Some(true));
    assert_eq!(uses("triton_tem_fused_mm_0"), None);
    assert_eq!(uses("void at::native::vectorized_elementwise_kernel<4>"), Some(false));
}

#[test]
fn an_op_could_use_tensor_cores_by_its_whole_name() {
    let could = |name| Rules::default().could_use_tensor_cores(name);
    let eligible = ["aten::mm", "aten::cudnn_convolution_transpose_backward_input", "aten::_flash_attention_forward"];
    assert!(eligible.into_iter().all(could));
    assert!(!["aten::mm_out", "mm", "aten::cudnn_convolution_relu"].into_iter().any(could));
}

#[test]
fn a_call_has_one_role() {
    for (name, role) in [
        ("cudaStreamSynchronize", CallRole::Synchronize),
        ("hipMemcpyWithStream", CallRole::Synchronize),
        ("cudaMemcpyAsync", CallRole::Copy),
        ("cuMemsetD8Async", CallRole::Copy),
        ("hipStreamWaitEvent", CallRole::StreamWait),
        ("cudaMallocAsync", CallRole::Allocate),
        ("cuModuleLoadData", CallRole::Compile),
        ("hipGraphLaunch", CallRole::GraphLaunch),
        ("cudaLaunchCooperativeKernel", CallRole::KernelLaunch),
        ("urEnqueueKernelLaunch", CallRole::KernelLaunch),
        ("cudaLaunch", CallRole::Launch),
        ("cudaLaunchHostFunc", CallRole::Other),
    ] {
        assert_eq!(Rules::default().call_role(name), role, "{name}");
    }
}

#[test]
fn a_collectives_kind_ignores_its_parameters() {
    let kind = |name| Rules::default().collective_kind(name).map(CollectiveKind::as_str);
    assert_eq!(kind("ncclDevKernel_AllGather_RING_LL(ncclReduceArgs*)"), Some("all_gather"));
    assert_eq!(kind("(anonymous namespace)::reduce-scatter.3"), Some("reduce_scatter"));
    assert_eq!(kind("ncclDevKernel_Generic<AllReduce>"), None);
}

#[test]
fn a_signature_gives_its_function_and_other_names_stay() {
    let short = |name| Rules::default().kernel(name).short_name;
    assert_eq!(short("void at::native::(anonymous namespace)::fill<4, F<(char)1> >(int, F)"), "at::native::fill");
    assert_eq!(short("std::enable_if<!(false), void>::type gemvx::kernel<int>(Params)"), "gemvx::kernel");
    assert_eq!(short("void reduce<float>"), "reduce");
    for name in ["volta_sgemm_128x64_nn", "Memcpy HtoD (Pageable -> Device)", "<unknown>", "two words"] {
        assert_eq!(short(name), name);
    }
}

#[test]
fn a_device_is_known_by_the_whole_words_of_its_name() {
    let bandwidth = |name| Rules::default().device_peaks(name).map(|peaks| peaks.bytes_per_ns);
    assert_eq!(bandwidth("NVIDIA A100-PCIE-40GB"), Some(1555.0));
    assert_eq!(bandwidth("NVIDIA A100 80GB PCIe"), Some(1935.0));
    assert_eq!(bandwidth("NVIDIA A100-SXM4-80GB"), Some(2039.0));
    for name in ["Tesla V100-SXM2-32GB", "Tesla T4", "NVIDIA L4", "NVIDIA L40S", "NVIDIA H100 80GB HBM3"] {
        assert!(bandwidth(name).is_some(), "{name}");
    }
    for name in ["H200", "B200", "AMD Instinct MI210", "AMD Instinct MI250X/MI250", "MI300X", "MI350X"] {
        assert!(bandwidth(name).is_some(), "{name}");
    }
    for name in ["NVIDIA L20", "NVIDIA GeForce RTX 4090 Laptop GPU", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", ""] {
        assert_eq!(bandwidth(name), None, "{name}");
    }
}

#[test]
fn a_variant_has_its_own_peaks() {
    for (name, bandwidth, bf16) in [
        ("NVIDIA GB200", 8000.0, 2500.0),
        ("AMD Instinct MI355 OAM", 8000.0, 2516.6),
        ("NVIDIA GB300", 8000.0, 2500.0),
        ("NVIDIA B300 SXM6 AC", 7700.0, 2250.0),
        ("NVIDIA GH200 480GB", 4000.0, 990.0),
        ("NVIDIA GH200 144G HBM3e", 4900.0, 990.0),
        ("NVIDIA H100 NVL", 3900.0, 835.5),
        ("NVIDIA H200 NVL", 4800.0, 835.5),
        ("NVIDIA H20", 4000.0, 148.0),
        ("NVIDIA H800", 3350.0, 989.5),
        ("NVIDIA H800 PCIe", 2000.0, 756.5),
        ("NVIDIA A800-SXM4-80GB", 2039.0, 312.0),
        ("NVIDIA A10G", 600.0, 70.0),
        ("NVIDIA A40", 696.0, 149.7),
        ("NVIDIA L40", 864.0, 181.0),
        ("NVIDIA GeForce RTX 4090", 1008.0, 165.2),
        ("NVIDIA GeForce RTX 5080", 960.0, 112.6),
        ("NVIDIA GeForce RTX 5090", 1792.0, 209.5),
        ("AMD Instinct MI300A", 5300.0, 980.6),
        ("AMD Instinct MI325X", 6000.0, 1307.4),
        ("AMD Instinct MI355X", 8000.0, 2516.6),
    ] {
        let peaks = Rules::default().device_peaks(name).unwrap();
        assert_eq!(
            (peaks.bytes_per_ns, peaks.flops_per_ns(Precision::Bf16)),
            (bandwidth, Some(bf16 * 1000.0)),
            "{name}"
        );
    }
    let fp4 = |rules: Rules, name| rules.device_peaks(name).unwrap().flops_per_ns(Precision::Fp4);
    assert_eq!([fp4(Rules::default(), "NVIDIA B200"), fp4(Rules::default(), "NVIDIA H200")], [Some(9e6), None]);
    assert_eq!(fp4(with("[device_peaks]\n1 - - - - - - - fp4=2 4090 D"), "RTX 4090 D"), Some(2000.0));
}

#[test]
fn a_users_rules_go_before_the_shipped_ones() {
    let rules = with(
        "\u{feff}# ours\r\n[tensor_cores]\r\ntrue ^triton_tem_\r\n\
         [op_roles]\nother ^gloo:barrier\n\
         [short_names]\ngroup ^void wrap<(.*)>\\(\n\
         [formulas]\nnone ^aten::mm$\nelementwise ^my::scale\n\
         [device_peaks]\n10 - 2 - - - - - h100 # slowed down\n1 1 1 1 1 1 1 1 *",
    );
    assert_eq!(rules.kernel("triton_tem_fused_mm_0").uses_tensor_cores, Some(Some(true)));
    assert_eq!(["gloo:barrier", "gloo:send"].map(|op| rules.op_role(op)), [OpRole::Other, OpRole::HostCollective]);
    assert_eq!(rules.kernel("void wrap<my::gemm<4>>(Params)").short_name, "my::gemm");
    let in_place = Formula::Elementwise { in_place: true, gives_flags: false, out_from: None };
    assert_eq!(["aten::mm", "my::scale_"].map(|op| rules.formula(op)), [None, Some(in_place)]);
    let fp32 = |name| rules.device_peaks(name).unwrap().flops_per_ns(Precision::Fp32);
    assert_eq!((fp32("NVIDIA H100 PCIe"), fp32("")), (Some(2000.0), Some(1000.0)));
}

#[test]
fn a_fault_in_a_users_file_is_named_with_its_line() {
    for (text, start) in [
        ("true nccl", "line 1: a rule must follow a line that names its kind"),
        ("\n[kernels]", "line 2: `kernels` is no kind of rule. The kinds are: steps, "),
        ("[tensor_cores]\nyes mm", "line 2: a rule is `true`, `false` or `null`, and then a regular expression"),
        ("[communication]\ntrue", "line 2: a rule is `true` or `false`"),
        ("[communication]\ntrue (", "line 2: regex parse error"),
        ("[communication] true ^moe_", "line 1: `[communication]` needs a line of its own"),
        ("[communication] # ours\ntrue ^moe_  # ours", "line 2: a comment needs a line of its own"),
        ("[formulas]\nmatmul mm", "line 2: a rule is `matmul:L`"),
        ("[device_peaks]\n0 1 1 1 1 1 1 1 H100", "line 2: `0`"),
        ("[device_peaks]\n1 1 1 1 1 1 1 1 fp4=fast B200", "line 2: `fast`"),
        ("[kernel_families]\ngemm ^ours", "line 2: a rule is `matmul`, `convolution`"),
        ("[device_peaks]\n3350 H100", "line 2: a line is"),
    ] {
        assert!(refusal(text).starts_with(start), "{}", refusal(text));
    }
}
