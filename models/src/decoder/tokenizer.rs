//! The tokenizer that a GGUF file describes.

use anyhow::{Result, anyhow, bail, ensure};
use opwright::gguf::Reader;
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::normalizers::{Prepend, Replace, Sequence as Normalizers};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence as Splitters;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{AddedToken, PreTokenizerWrapper, SplitDelimiterBehavior, Tokenizer};

/// GGUF's kinds of token.
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const BYTE: i32 = 6;

/// What SentencePiece writes for a space.
const SPACE: &str = "▁";

const GPT2_WORDS: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// The tokens of a file, with their kinds.
struct Vocabulary<'a> {
    tokens: Vec<&'a str>,
    kinds: Vec<i32>,
    /// Whether it is SentencePiece's, and not a byte-level one as GPT-2's is.
    is_sentencepiece: bool,
}

impl<'a> Vocabulary<'a> {
    fn of(file: &'a Reader) -> Result<Self> {
        let is_sentencepiece = match file.require("tokenizer.ggml.model")? {
            "llama" => true,
            "gpt2" => false,
            other => bail!(file.error(format!("the tokenizer {other:?} is not supported"))),
        };
        let tokens: Vec<_> = file.require("tokenizer.ggml.tokens")?;
        let kinds = file.get("tokenizer.ggml.token_type")?.unwrap_or_else(|| vec![1; tokens.len()]);
        ensure!(
            kinds.len() == tokens.len(),
            file.error("its tokens and their types differ in number")
        );
        Ok(Self { tokens, kinds, is_sentencepiece })
    }
}

/// The ids of `text`, after the token that starts a text if the model has one. Special tokens count as such wherever
/// they are written out.
pub fn encode(file: &Reader, text: &str) -> Result<Vec<u32>> {
    let vocabulary = Vocabulary::of(file)?;
    let ids: Vocab = vocabulary.tokens.iter().map(|&token| token.to_owned()).zip(0..).collect();
    let (tokenizer, starts) = match vocabulary.is_sentencepiece {
        true => (sentencepiece(file, &vocabulary, ids), true),
        false => {
            let is_llama3 = matches!(
                file.get("tokenizer.ggml.pre")?,
                Some("llama-bpe" | "llama3" | "llama-v3")
            );
            (byte_level(file, ids, is_llama3), is_llama3)
        }
    };
    let mut tokenizer =
        tokenizer.map_err(|error| file.error(format!("cannot build its tokenizer: {error}")))?;
    let whole = vocabulary
        .tokens
        .iter()
        .zip(&vocabulary.kinds)
        .filter(|it| matches!(*it.1, UNKNOWN | CONTROL | USER_DEFINED));
    tokenizer
        .add_special_tokens(&whole.map(|it| AddedToken::from(*it.0, true)).collect::<Vec<_>>());

    let starts = file.get("tokenizer.ggml.add_bos_token")?.unwrap_or(starts);
    let start = starts.then(|| file.require("tokenizer.ggml.bos_token_id")).transpose()?;
    let encoding = tokenizer.encode_fast(text, false).map_err(|error| anyhow!(error))?;
    Ok(start.into_iter().chain(encoding.get_ids().iter().copied()).collect())
}

fn byte_level(file: &Reader, ids: Vocab, is_llama3: bool) -> tokenizers::Result<Tokenizer> {
    let patterns: &[&str] = match file.get("tokenizer.ggml.pre")?.unwrap_or("default") {
        _ if is_llama3 => &[LLAMA3_WORDS],
        "smollm" | "starcoder" | "refact" | "command-r" => &[r"\p{N}", GPT2_WORDS],
        "gpt-2" | "olmo" | "mpt" => &[GPT2_WORDS],
        "default" => &[r"[\p{P}\$\+<=>\^~\|]+", GPT2_WORDS, r"\p{N}+", "[0-9][0-9][0-9]"],
        other => {
            return Err(format!("the pre-tokenizer {other:?} is not supported").into());
        }
    };
    let split = |&pattern: &&str| {
        Split::new(SplitPattern::Regex(pattern.to_owned()), SplitDelimiterBehavior::Isolated, false)
            .map(Into::into)
    };
    let mut splitters =
        patterns.iter().map(split).collect::<tokenizers::Result<Vec<PreTokenizerWrapper>>>()?;
    splitters.push(ByteLevel::new(false, false, false).into());

    let merges: Vec<&str> = file.require("tokenizer.ggml.merges")?;
    let merges = merges
        .into_iter()
        .filter_map(|merge| merge.split_once(' '))
        .map(|(a, b)| (a.into(), b.into()));
    let mut tokenizer = Tokenizer::new(
        BPE::builder().vocab_and_merges(ids, merges.collect()).ignore_merges(is_llama3).build()?,
    );
    tokenizer.with_pre_tokenizer(Some(Splitters::new(splitters)));
    Ok(tokenizer)
}

/// SentencePiece joins the two neighbours that give the token with the best score. As merges, that is each way to cut a
/// token in two others, in the order of the scores.
fn sentencepiece(
    file: &Reader,
    vocabulary: &Vocabulary<'_>,
    ids: Vocab,
) -> tokenizers::Result<Tokenizer> {
    let scores: Vec<f32> = file.require("tokenizer.ggml.scores")?;
    let mut ranked: Vec<_> = scores.into_iter().zip(&vocabulary.tokens).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let cuts = ranked
        .into_iter()
        .flat_map(|(_, token)| token.char_indices().skip(1).map(|(at, _)| token.split_at(at)));
    let known = cuts.filter(|(left, right)| ids.contains_key(*left) && ids.contains_key(*right));
    let merges: Merges = known.map(|(left, right)| (left.into(), right.into())).collect();

    let mut tokenizer =
        Tokenizer::new(BPE::builder().vocab_and_merges(ids, merges).byte_fallback(true).build()?);
    let prefix = file
        .get("tokenizer.ggml.add_space_prefix")?
        .unwrap_or(true)
        .then(|| Prepend::new(SPACE.into()).into());
    let normalizers = prefix.into_iter().chain([Replace::new(" ", SPACE)?.into()]);
    tokenizer.with_normalizer(Some(Normalizers::new(normalizers.collect())));
    Ok(tokenizer)
}

/// The bytes of each token. This takes a twentieth of the memory of a tokenizer, so it is all that is kept for printing.
pub struct Spellings {
    bytes: Box<[u8]>,
    /// Where each token's bytes start, and where the last ones end.
    starts: Box<[u32]>,
}

impl Spellings {
    /// A control token, such as the one that ends a text, has no bytes.
    pub fn of(file: &Reader) -> Result<Self> {
        let (vocabulary, mut bytes, mut starts) = (Vocabulary::of(file)?, Vec::new(), vec![0]);
        // A byte-level vocabulary writes each byte that is not visible as one of the characters from U+0100 on.
        let invisible: Vec<_> =
            (0..=u8::MAX).filter(|it| !matches!(it, b'!'..=b'~' | 0xa1..=0xac | 0xae..)).collect();
        let byte = |letter: char| {
            u8::try_from(letter).ok().or_else(|| invisible.get(letter as usize - 0x100).copied())
        };
        for (token, kind) in vocabulary.tokens.iter().zip(vocabulary.kinds) {
            match kind {
                UNKNOWN | CONTROL => {}
                USER_DEFINED => bytes.extend(token.bytes()),
                BYTE => bytes
                    .extend(token.get(3..5).and_then(|digits| u8::from_str_radix(digits, 16).ok())),
                _ if vocabulary.is_sentencepiece => bytes.extend(token.replace(SPACE, " ").bytes()),
                _ => bytes.extend(token.chars().filter_map(byte)),
            }
            starts.push(bytes.len().try_into()?);
        }
        Ok(Self { bytes: bytes.into(), starts: starts.into() })
    }

    /// The text of `tokens`. An incomplete character becomes U+FFFD, and an unknown token nothing.
    pub fn text(&self, tokens: &[u32]) -> String {
        let ranges =
            tokens.iter().filter_map(|&token| self.starts.get(token as usize..)?.first_chunk());
        let spelling = |&[start, end]: &[u32; 2]| &self.bytes[start as usize..end as usize];
        let bytes: Vec<_> = ranges.flat_map(spelling).copied().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
