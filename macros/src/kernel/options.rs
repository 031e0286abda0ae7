//! The options of `#[kernel]`.

use proc_macro2::{Span, TokenStream};
use quote::quote_spanned;
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, Parser};
use syn::{Ident, Path, Token, bracketed};

use super::flow::{self, Flow};

pub(super) const DTYPES: [&str; 12] =
    ["bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64", "c64", "c128"];
const TIERS: [&str; 3] = ["reference", "tuned", "vendor"];

/// What the kernel's function is written for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Form {
    /// Whole tensors.
    #[default]
    General,
    /// One element.
    Elementwise,
    /// One element of a row, which it may reduce.
    Rows,
}

impl Form {
    /// What messages call such a kernel.
    pub(super) fn noun(self) -> &'static str {
        ["a general kernel", "an element-wise kernel", "a row kernel"][self as usize]
    }
}

#[derive(Default)]
pub(super) struct Options {
    pub(super) form: Form,
    /// What the first stage has found in the body of a row kernel.
    pub(super) flows: Vec<Flow>,
    pub(super) runs_when_empty: bool,
    pub(super) dtypes: Vec<DType>,
    pub(super) tier: String,
    pub(super) place: String,
}

/// One dtype of the list, with the place where it or its group is named.
pub(super) struct DType {
    pub(super) name: &'static str,
    pub(super) span: Span,
}

impl DType {
    /// The type that stores it.
    pub(super) fn element(&self) -> TokenStream {
        let name = Ident::new(self.name, self.span);
        match self.name {
            "bool" => quote_spanned!(self.span=> ::opwright::Bool),
            "f16" | "bf16" | "c64" | "c128" => quote_spanned!(self.span=> ::opwright::#name),
            _ => quote_spanned!(self.span=> #name),
        }
    }
}

impl Options {
    /// Whether it is the kernel that defines the op.
    pub(super) fn is_reference(&self) -> bool {
        self.tier == "reference" && self.place == "cpu"
    }

    /// Whether it is a plain loop that may convert 16-bit floats one by one. Without wide vectors, that takes many times
    /// as long as its maths, so the runtime compiles it for each instruction set.
    pub(super) fn converts_halves(&self) -> bool {
        let has = |name: &str| self.dtypes.iter().any(|it| it.name == name);
        // A kernel for every dtype only moves its elements.
        self.is_reference() && (has("f16") || has("bf16")) && self.dtypes.len() < DTYPES.len()
    }

    /// `implements` is set as soon as it is read, so that it is known even after an error.
    pub(super) fn parse(tokens: TokenStream, implements: &mut Option<Path>) -> syn::Result<Self> {
        let mut options = Self { tier: "reference".into(), place: "cpu".into(), ..Self::default() };
        let mut seen = Vec::new();
        let parser = syn::meta::parser(|option| {
            let name = option.path.require_ident()?.to_string();
            if seen.contains(&name) {
                return Err(option.error(format!("`{name}` is given twice")));
            }
            match name.as_str() {
                "elementwise" | "rows" if options.form != Form::General => {
                    return Err(option.error("a kernel is `elementwise` or `rows`, not both"));
                }
                "elementwise" => options.form = Form::Elementwise,
                "rows" => options.form = Form::Rows,
                "helper" => return Err(option.error("a `helper` has no other option")),
                "__flows" => options.flows = flow::parse(option.value()?)?,
                "runs_when_empty" => options.runs_when_empty = true,
                "dtypes" => options.dtypes = dtypes(&option)?,
                "implements" => *implements = Some(option.value()?.call(Path::parse_mod_style)?),
                "tier" => options.tier = tier(&option)?,
                "place" => options.place = place(&option)?,
                _ => {
                    return Err(option.error(
                        "expected `elementwise`, `rows`, `helper`, `dtypes`, `implements`, `tier`, `place` or `runs_when_empty`",
                    ));
                }
            }
            seen.push(name);
            Ok(())
        });
        parser.parse2(tokens)?;
        Ok(options)
    }

    pub(super) fn first_integer(&self) -> Option<&'static str> {
        self.dtypes.iter().map(|dtype| dtype.name).find(|name| DTYPES[..6].contains(name))
    }
}

fn tier(option: &ParseNestedMeta<'_>) -> syn::Result<String> {
    let tier: Ident = option.value()?.parse()?;
    if TIERS.iter().any(|known| tier == known) {
        return Ok(tier.to_string());
    }
    Err(syn::Error::new(tier.span(), "expected `reference`, `tuned` or `vendor`"))
}

fn place(option: &ParseNestedMeta<'_>) -> syn::Result<String> {
    let place: Ident = option.value()?.parse()?;
    let name = place.to_string();
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if name != "pinned" && name.len() <= 13 && name.bytes().all(is_plain) {
        return Ok(name);
    }
    let message = "expected `cpu`, `plugin`, or the `KIND` of a device, such as `sim`";
    Err(syn::Error::new(place.span(), message))
}

fn dtypes(option: &ParseNestedMeta<'_>) -> syn::Result<Vec<DType>> {
    let (value, list);
    value = option.value()?;
    let brackets = bracketed!(list in value);
    let mut dtypes: Vec<DType> = Vec::new();
    for word in list.parse_terminated(Ident::parse, Token![,])? {
        for &name in members(&word)? {
            if dtypes.iter().any(|dtype| dtype.name == name) {
                return Err(syn::Error::new(word.span(), format!("`{name}` is listed twice")));
            }
            dtypes.push(DType { name, span: word.span() });
        }
    }
    if dtypes.is_empty() {
        return Err(syn::Error::new(brackets.span.join(), "expected at least one dtype"));
    }
    Ok(dtypes)
}

fn members(word: &Ident) -> syn::Result<&'static [&'static str]> {
    match word.to_string().as_str() {
        "all" => Ok(&DTYPES),
        "integers" => Ok(&DTYPES[1..6]),
        "floats" => Ok(&DTYPES[6..10]),
        "complex" => Ok(&DTYPES[10..]),
        name => DTYPES.iter().find(|&&it| it == name).map(std::slice::from_ref).ok_or_else(|| {
            let (dtypes, groups) = (DTYPES.join(", "), "integers, floats, complex, all");
            syn::Error::new(word.span(), format!("expected one of {dtypes}, or a group: {groups}"))
        }),
    }
}
