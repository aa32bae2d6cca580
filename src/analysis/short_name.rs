//! A kernel's name as people say it: without return type, template arguments and parameters.

pub fn short_name(name: &str) -> String {
    const ANONYMOUS: &str = "(anonymous namespace)::";
    // What a copy has in brackets is its direction.
    if name.starts_with("Memcpy") || name.starts_with("Memset") {
        return name.to_owned();
    }
    let (mut short, mut depth, mut rest) = (String::new(), 0usize, name);
    while let Some(character) = rest.chars().next() {
        if let Some(after) = rest.strip_prefix(ANONYMOUS) {
            rest = after;
            continue;
        }
        match character {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            '(' if depth == 0 => break,
            _ if depth == 0 => short.push(character),
            _ => {}
        }
        rest = &rest[character.len_utf8()..];
    }
    let is_signature = rest.starts_with('(') && !short.ends_with(' ') || short.starts_with("void ");
    let function = if is_signature { short.split_whitespace().next_back() } else { Some(short.trim()) };
    function.filter(|function| !function.is_empty()).unwrap_or(name).to_owned()
}

#[cfg(test)]
mod tests {
    use super::short_name;

    #[test]
    fn a_signature_gives_its_function() {
        assert_eq!(
            short_name("void at::native::(anonymous namespace)::fill<4, F<(char)1> >(int, F)"),
            "at::native::fill"
        );
        assert_eq!(short_name("std::enable_if<!(false), void>::type gemvx::kernel<int>(Params)"), "gemvx::kernel");
        assert_eq!(short_name("void reduce<float>"), "reduce");
    }

    #[test]
    fn other_names_stay() {
        for name in ["volta_sgemm_128x64_nn", "Memcpy HtoD (Pageable -> Device)", "<unknown>", "two words"] {
            assert_eq!(short_name(name), name);
        }
    }
}
