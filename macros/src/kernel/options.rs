//! The options of `#[kernel]`.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote_spanned};
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, Parser};
use syn::{Ident, Path, Token, bracketed};

pub(super) const DTYPES: [&str; 12] =
    ["bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64", "c64", "c128"];
const TIERS: [&str; 3] = ["reference", "tuned", "vendor"];

#[derive(Default)]
pub(super) struct Options {
    pub(super) elementwise: bool,
    pub(super) runs_when_empty: bool,
    pub(super) dtypes: Vec<DType>,
    tier: Option<Ident>,
    place: Option<Ident>,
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
        self.tier() == "reference" && self.place() == "cpu"
    }

    /// `implements` is set as soon as it is read, so that it is known even after an error.
    pub(super) fn parse(tokens: TokenStream, implements: &mut Option<Path>) -> syn::Result<Self> {
        let mut options = Self::default();
        let mut seen = Vec::new();
        let parser = syn::meta::parser(|option| {
            let name = option.path.require_ident()?.to_string();
            if seen.contains(&name) {
                return Err(option.error(format!("`{name}` is given twice")));
            }
            match name.as_str() {
                "elementwise" => options.elementwise = true,
                "runs_when_empty" => options.runs_when_empty = true,
                "dtypes" => options.dtypes = dtypes(&option)?,
                "implements" => *implements = Some(option.value()?.call(Path::parse_mod_style)?),
                "tier" => options.tier = Some(tier(&option)?),
                "place" => options.place = Some(place(&option)?),
                _ => {
                    return Err(option.error(
                        "expected `elementwise`, `dtypes`, `implements`, `tier`, `place` or `runs_when_empty`",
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

    pub(super) fn tier(&self) -> String {
        self.tier.as_ref().map_or_else(|| TIERS[0].to_owned(), Ident::to_string)
    }

    /// The variant of `Tier`.
    pub(super) fn tier_variant(&self) -> Ident {
        let tier = self.tier();
        format_ident!("{}{}", tier[..1].to_uppercase(), tier[1..])
    }

    pub(super) fn place(&self) -> String {
        self.place.as_ref().map_or_else(|| "cpu".to_owned(), Ident::to_string)
    }
}

fn tier(option: &ParseNestedMeta<'_>) -> syn::Result<Ident> {
    let tier: Ident = option.value()?.parse()?;
    if TIERS.iter().any(|known| tier == known) {
        return Ok(tier);
    }
    Err(syn::Error::new(tier.span(), "expected `reference`, `tuned` or `vendor`"))
}

fn place(option: &ParseNestedMeta<'_>) -> syn::Result<Ident> {
    let place: Ident = option.value()?.parse()?;
    let name = place.to_string();
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if name != "pinned" && name.len() <= 13 && name.bytes().all(is_plain) {
        return Ok(place);
    }
    Err(syn::Error::new(
        place.span(),
        "expected `cpu`, `plugin`, or the `KIND` of a device, such as `sim`",
    ))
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
    let range = match word.to_string().as_str() {
        "all" => 0..12,
        "integers" => 1..6,
        "floats" => 6..10,
        "complex" => 10..12,
        name => DTYPES
            .iter()
            .position(|&dtype| dtype == name)
            .map(|index| index..index + 1)
            .ok_or_else(|| {
                let message = format!(
                    "expected one of {}, or a group: integers, floats, complex, all",
                    DTYPES.join(", ")
                );
                syn::Error::new(word.span(), message)
            })?,
    };
    Ok(&DTYPES[range])
}
