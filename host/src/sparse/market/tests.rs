use std::collections::BTreeMap;

use fastrand::Rng;

use super::{Matrix, parse};

fn file(kind: &str, body: &str) -> String {
    format!("%%MatrixMarket matrix {kind}\n{}\n", body.replace(';', "\n"))
}

fn dense(kind: &str, body: &str) -> Vec<Vec<f64>> {
    let matrix = parse(&file(kind, body)).unwrap();
    let row = |row| {
        let mut values = vec![0.0; matrix.columns];
        matrix.row(row).for_each(|(column, value)| values[column] = value);
        values
    };
    (0..matrix.rows).map(row).collect()
}

#[test]
fn entries_are_ordered_and_summed_and_zeros_are_kept() {
    let text = file("coordinate real general", "3 4 5;3 4 1.5;1 2 0;3 1 -2;3 4 .25;1 1 7");
    let (offsets, indices, values) = (vec![0, 2, 2, 4], vec![0, 1, 0, 3], vec![7., 0., -2., 1.75]);
    assert_eq!(parse(&text).unwrap(), Matrix { rows: 3, columns: 4, offsets, indices, values });
    assert_eq!(parse(&file("coordinate real general", "0 0 0")).unwrap().offsets, [0]);
}

#[test]
fn only_entries_off_the_diagonal_are_mirrored() {
    assert_eq!(dense("coordinate integer symmetric", "2 2 2;1 1 3;2 1 4"), [[3., 4.], [4., 0.]]);
    assert_eq!(dense("coordinate pattern symmetric", "2 2 2;1 2;2 2"), [[0., 1.], [1., 1.]]);
    assert_eq!(dense("coordinate real skew-symmetric", "2 2 2;2 1 4;1 1 0"), [[0., -4.], [4., 0.]]);
}

#[test]
fn an_array_goes_down_its_columns() {
    assert_eq!(dense("array real general", "2 3;1;2;3;4;5;6"), [[1., 3., 5.], [2., 4., 6.]]);
    assert_eq!(dense("array real symmetric", "2 2;1;2;3"), [[1., 2.], [2., 3.]]);
    assert_eq!(
        dense("array integer skew-symmetric", "3 3;1;2;3"),
        [[0., -1., -2.], [1., 0., -3.], [2., 3., 0.]]
    );
    assert_eq!(parse(&file("array real general", "1 3;0;5;0")).unwrap().indices, [1]);
}

#[test]
fn numbers_are_read_as_fortran_and_matlab_print_them() {
    for (text, value) in [
        ("-1.5D+03", -1500.0),
        ("+.5d1", 5.0),
        ("2.5E 02", 250.0),
        ("-0.25-101", -0.25e-101),
        ("3.", 3.0),
    ] {
        assert_eq!(dense("coordinate real general", &format!("1 1 1;1.0 1e+00 {text}")), [[value]]);
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let real = "coordinate real general";
    for (kind, body, line, cause) in [
        ("coordinate complex general", "1 1 1;1 1 1 0", 1, "complex"),
        ("coordinate real", "1 1 0", 1, "five words"),
        ("coordinate real upper", "1 1 0", 1, "unknown symmetry `upper`"),
        ("array pattern general", "1 1", 1, "cannot be a pattern"),
        (real, "% only a comment", 1, "no sizes"),
        (real, "%;2 2", 3, "rows, columns and entries"),
        (real, "2 -2 0", 2, "the number of columns: `-2`"),
        (real, "268435457 1 0", 2, "the limit of 268435456"),
        (real, "1 16777217 0", 2, "too many for a file of"),
        ("coordinate real symmetric", "2 3 0", 2, "is square"),
        (real, "2 2 1;;0 1 1", 4, "indices start at 1"),
        (real, "2 2 1;1 3 1", 3, "there are 2 columns"),
        (real, "2 2 1;1.5 1 1", 3, "`1.5` is not a whole number"),
        (real, "2 2 1;1 1", 3, "no value"),
        (real, "2 2 1;1 1 1,5", 3, "no commas"),
        (real, "2 2 1;1 1 1-2", 3, "not a number"),
        (real, "2 2 1;1 1 1e999", 3, "not a finite"),
        (real, "2 2 1;1 1 NaN", 3, "not a finite"),
        (real, "2 2 1;1 1 1 0", 3, "one field too many"),
        ("coordinate pattern general", "2 2 1;1 1 8", 3, "write `real`"),
        ("coordinate real skew-symmetric", "2 2 1;2 2 1", 3, "only zeros"),
        (real, "2 2 1;1 1 1;2 2 1", 4, "declares only 1"),
        (real, "2 2 18446744073709551615;1 1 1", 3, "ends after 1 of the 18446744073709551615"),
        ("array real general", "16777216 16777216;1", 3, "ends after 1 of"),
    ] {
        for ending in ["\n", "\r\n", "\r"] {
            let error = parse(&file(kind, body).replace('\n', ending)).unwrap_err();
            let error = format!("{error:#}");
            let is_placed = error.starts_with(&format!("line {line}: "));
            assert!(is_placed && error.contains(cause), "{error}");
        }
    }
    let overflow = parse(&file(real, "2 2 2;2 1 1e308;2 1 1e308")).unwrap_err().to_string();
    assert!(overflow.contains("row 2, column 1 overflows"), "{overflow}");
}

/// A file in a random style, and what it holds at each row and column.
fn random_file(rng: &mut Rng) -> (String, BTreeMap<(usize, usize), f64>) {
    let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
    let (gap, ending) = (pick(&[" ", "\t", "   ", "\u{a0}"]), pick(&["\n", "\r\n", "\r"]));
    let (start, field) = (pick(&["%%", "%", " %% "]), pick(&["real", "REAL", "Pattern"]));
    let symmetry = pick(&["general", "Symmetric", "skew-symmetric"]);
    let (rows, count) = (rng.usize(2..9), rng.usize(..30));
    let columns = if symmetry == "general" { rng.usize(1..9) } else { rows };

    let mut text = format!("{start}MatrixMarket matrix coordinate {field} {symmetry} \n%\n");
    text += &format!("{rows} {columns} {count}");
    let mut held = BTreeMap::new();
    for _ in 0..count {
        let (mut row, column) = (rng.usize(..rows), rng.usize(..columns));
        if symmetry == "skew-symmetric" && row == column {
            row = (row + 1) % rows;
        }
        let value = if field == "Pattern" { 1.0 } else { (rng.f64() - 0.5) * 1e6 };
        *held.entry((row, column)).or_default() += value;
        if symmetry != "general" && row != column {
            let sign = if symmetry == "Symmetric" { 1.0 } else { -1.0 };
            *held.entry((column, row)).or_default() += sign * value;
        }
        text += ["\n", " \n\n ", "\n% note\n", " % note\n"][rng.usize(..4)];
        text += &format!("{} {}", row + 1, column + 1);
        if field != "Pattern" {
            text += &format!(" {value:e}").replace('e', ["e", "E", "D"][rng.usize(..3)]);
        }
    }
    (text.replace(' ', gap).replace('\n', ending), held)
}

#[test]
fn any_style_gives_the_same_matrix() {
    for seed in 0..500 {
        let (text, held) = random_file(&mut Rng::with_seed(seed));
        let matrix = parse(&text).unwrap_or_else(|error| panic!("{error:#} in {text:?}"));
        let row = |row| matrix.row(row).map(move |(column, value)| ((row, column), value));
        assert!((0..matrix.rows).flat_map(row).eq(held), "{text:?}");
    }
}

#[test]
fn a_damaged_file_gives_a_line_or_a_valid_matrix() {
    let mut refused = 0;
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let mut text: Vec<_> = random_file(&mut rng).0.chars().collect();
        for _ in 0..rng.usize(1..4) {
            let place = rng.usize(..text.len());
            text[place] = rng.choice("0919 \n\r%-+.eDé\0".chars().collect::<Vec<_>>()).unwrap();
        }
        match parse(&String::from_iter(text)) {
            Ok(Matrix { rows, columns, offsets, indices, values }) => {
                assert!(offsets.is_sorted() && offsets[rows] as usize == values.len());
                assert!(indices.iter().all(|&column| (column as usize) < columns));
            }
            Err(error) => {
                assert!(error.to_string().starts_with("line "), "{error:#}");
                refused += 1;
            }
        }
    }
    assert!((1000..2900).contains(&refused), "{refused}");
}
