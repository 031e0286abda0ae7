//! The ops on a cache of keys and values, held to `attention` and `rotary`. They run on each device that is present.

use opwright::prelude::*;
use opwright::{device, graph, ops};
use proptest::prelude::*;
use support::*;

fn places() -> impl Iterator<Item = Place> {
    [Place::Cpu].into_iter().chain(device::present())
}

/// What `attention` gives for one sequence whose queries are the last of its keys.
fn attended(q: &Tensor, k: &Tensor, v: &Tensor, causal: bool) -> Result<Vec<f64>> {
    let (queries, keys) = (q.dim(1)? as i64, k.dim(1)? as i64);
    let last = (ops::arange(0, queries)? + (keys - queries))?.unsqueeze(1)?;
    let mask = causal.then(|| ops::less_equal(&ops::arange(0, keys)?, &last)).transpose()?;
    let [q, k, v] = [q, k, v].map(|it| it.to_dtype(DType::F64));
    Ok(numbers(&ops::attention(&q?, &k?, &v?, mask.as_ref())?))
}

proptest! {
    #![proptest_config(seeded(24, 17))]

    /// All that the sequences do not own is NaN, and the table's spare entries name no page.
    #[test]
    fn attention_reads_only_the_live_tokens_of_its_pages(
        lengths in prop::collection::vec(prop_oneof![0..8usize, 250..300usize, 500..530usize], 1..3),
        page_len in prop::sample::select(vec![3usize, 16, 256, 600]),
        queries in prop::sample::select(vec![1usize, 2, 30]),
        (groups, served) in (1..3usize, 1..4usize),
        dtype in prop::sample::select(vec![DType::F16, DType::BF16, DType::F32]),
        causal: bool,
    ) {
        let (batch, width) = (lengths.len(), 530usize.div_ceil(page_len));
        let q = noise(&[batch, queries, groups * served, 40]).transpose(1, 2)?;
        let [k, v] = [40, 24].map(|depth| Tensor::zeros(&[batch * width, groups, page_len, depth], dtype).unwrap());
        [&k, &v].iter().try_for_each(|it| it.fill(f32::NAN))?;
        let (mut table, mut expected) = (vec![-7i64; batch * width], Vec::new());
        for (sequence, &len) in lengths.iter().enumerate() {
            let own = [40, 24].map(|depth| noise(&[groups, len, depth]).to_dtype(dtype).unwrap());
            for (index, first) in (0..len).step_by(page_len).enumerate() {
                let (page, count) = ((width - 1 - index) * batch + sequence, page_len.min(len - first));
                table[sequence * width + index] = page as i64;
                for (cache, own) in [&k, &v].into_iter().zip(&own) {
                    cache.select(0, page)?.narrow(1, 0, count)?.copy_from(&own.narrow(1, first, count)?)?;
                }
            }
            expected.extend(attended(&q.select(0, sequence)?, &own[0], &own[1], causal)?);
        }
        let (lengths, table) = (vector(&Vec::from_iter(lengths.iter().map(|&it| it as i32))), tensor(&table, &[batch, width]));
        for place in places() {
            let [q, k, v, lengths, table] = [&q, &k, &v, &lengths, &table].map(|it| it.to(place).unwrap());
            assert_close(&ops::cached_attention::with().causal(causal).call(&q, &k, &v, &lengths, Some(&table))?, &expected, 1e-4);
        }
    }
}

#[test]
fn a_batch_of_one_broadcasts() -> Result<()> {
    let whole =
        [noise(&[3, 2, 2, 8]), noise(&[3, 1, 9, 8]), noise(&[3, 1, 9, 4]), vector(&[9i64, 2, 5])];
    for (place, single) in
        places().flat_map(|place| [0..1, 1..3, 3..4, 1..4].map(|single| (place, single)))
    {
        let pick = |index: usize| {
            if single.contains(&index) {
                whole[index].narrow(0, 0, 1)
            } else {
                Ok(whole[index].clone())
            }
        };
        let given = (0..4).map(|index| pick(index)?.to(place)).collect::<Result<Vec<_>>>()?;
        let mut expected = Vec::new();
        for sequence in 0..3 {
            let own = |index: usize| {
                pick(index)?.select(0, if single.contains(&index) { 0 } else { sequence })
            };
            let len = own(3)?.to_scalar::<i64>()? as usize;
            expected.extend(attended(
                &own(0)?,
                &own(1)?.narrow(1, 0, len)?,
                &own(2)?.narrow(1, 0, len)?,
                true,
            )?);
        }
        assert_close(
            &ops::cached_attention(&given[0], &given[1], &given[2], &given[3], None)?,
            &expected,
            1e-5,
        );
    }
    Ok(())
}

#[test]
fn a_sequence_gets_the_same_bits_in_any_batch() -> Result<()> {
    for place in places() {
        let [q, k] = [noise(&[3, 6, 1, 64]), noise(&[3, 2, 700, 64]).to_dtype(DType::F16)?]
            .map(|it| it.to(place).unwrap());
        let lengths = vector(&[700i64, 300, 5]).to(place)?;
        let all = ops::cached_attention(&q, &k, &k, &lengths, None)?;
        let [q, k, lengths] = [&q, &k, &lengths].map(|it| it.narrow(0, 1, 1).unwrap());
        assert_identical(
            &ops::cached_attention(&q, &k, &k, &lengths, None)?,
            &all.narrow(0, 1, 1)?,
            "alone",
        );
    }
    Ok(())
}

#[test]
fn bad_lengths_pages_and_positions_are_named() -> Result<()> {
    for place in places() {
        let on = |tensor: Tensor| tensor.to(place).unwrap();
        let (q, cache) =
            (on(noise(&[1, 1, 1, 2])), on(Tensor::zeros(&[2, 2, 1, 3, 2], DType::F16)?));
        let attend = |length: i64, pages: [i64; 2]| {
            let (k, pages) = (cache.select(0, 0)?, on(tensor(&pages, &[1, 2])));
            ops::cached_attention(&q, &k, &k, &on(vector(&[length])), Some(&pages))?.to_vec::<f32>()
        };
        assert_refused(attend(7, [0, 1]), &["cached_attention", "`lengths`", "7", "6"]);
        assert_refused(attend(-1, [0, 1]), &["`lengths`", "-1"]);
        assert_refused(attend(4, [0, 2]), &["`pages`", "page 2"]);
        assert_eq!(attend(3, [0, 2])?, [0.0; 2]);

        let append = |position: i64, pages: [i64; 2]| {
            let (none, pages) =
                (on(Tensor::zeros(&[1, 1, 0], DType::F32)?), on(tensor(&pages, &[1, 2])));
            let (own, position) = (cache.copy()?, on(tensor(&[position], &[1, 1])));
            let result =
                ops::rotary_append_(&own, &q, &q, &q, &none, &none, &position, Some(&pages));
            let result = result.and_then(|it| it.1.to_vec::<f32>());
            // A device reports a failed write in place once more, to this thread.
            let _ = device::synchronize(place);
            assert!(result.is_ok() || numbers(&own).iter().all(|&it| it == 0.0));
            result
        };
        assert_refused(append(6, [0, 1]), &["rotary_append_", "`positions`", "6"]);
        assert_refused(append(-2, [0, 1]), &["`positions`", "-2"]);
        assert_refused(append(3, [0, -1]), &["`pages`", "page -1"]);
        assert_eq!(append(-1, [9, 9])?, q.to_vec::<f32>()?);
    }
    Ok(())
}

#[test]
fn appending_turns_as_rotary_does_and_writes_only_its_tokens_of_a_view() -> Result<()> {
    let (q, k, v, angles) =
        (noise(&[2, 3, 2, 8]), noise(&[2, 1, 2, 8]), counting(&[2, 1, 2, 8]), noise(&[2, 2, 4]));
    let (cos, sin) = (ops::cos(&angles)?, ops::sin(&angles)?);
    // With these axes swapped, neighbours become one from each half.
    let swapped = |x: &Tensor, dims: [usize; 2]| {
        x.reshape(&[2, x.dim(1)?, 2, dims[0], dims[1]])?.transpose(3, 4)?.flatten(3, 4)
    };
    for (place, interleaved) in places().flat_map(|place| [(place, false), (place, true)]) {
        let turned = |x: &Tensor| match interleaved {
            true => swapped(
                &ops::rotary(&swapped(x, [4, 2])?, &cos.unsqueeze(1)?, &sin.unsqueeze(1)?)?,
                [2, 4],
            ),
            false => ops::rotary(x, &cos.unsqueeze(1)?, &sin.unsqueeze(1)?),
        };
        let expected = Tensor::ones(&[2, 3, 2, 1, 5, 8], DType::F32)?;
        let layers = expected.copy()?.to(place)?;
        for (sequence, token, position) in [(0, 1, 0), (1, 0, 3), (1, 1, 4)] {
            for (half, values) in [turned(&k)?, v.clone()].iter().enumerate() {
                let slot = expected
                    .select(0, half)?
                    .select(0, 1)?
                    .select(0, sequence)?
                    .select(1, position)?;
                slot.copy_from(&values.select(0, sequence)?.select(1, token)?)?;
            }
        }
        let inputs = [&q, &k, &v, &cos, &sin, &tensor(&[-1i64, 0, 3, 4], &[2, 2])]
            .map(|it| it.to(place).unwrap());
        let append = graph::compile(|[q, k, v, cos, sin, positions]: &[Tensor; 6]| {
            let call = ops::rotary_append_::with().interleaved(interleaved);
            Ok(call.call(&layers.select(1, 1)?, q, k, v, cos, sin, positions, None)?.1)
        });
        assert_close(&append.run(&inputs)?, &numbers(&turned(&q)?), 1e-6);
        assert_close(&layers, &numbers(&expected), 1e-6);
        let plan = append.plan(&inputs)?;
        assert!(plan.steps().iter().all(|step| step.name != "copy"), "{plan}");
    }
    Ok(())
}
