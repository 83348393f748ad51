//! A Matrix Market file.

#![no_main]

/// The reader alone: its package would also bake the stock set.
#[allow(dead_code)]
#[path = "../../host/src/sparse"]
mod sparse {
    pub mod market;

    /// The fuzzer's own limit on memory stands in for it.
    fn ensure_room(_rows: usize, _columns: usize, _entries: usize) -> anyhow::Result<()> {
        Ok(())
    }

    pub struct Matrix {
        pub rows: usize,
        pub columns: usize,
        pub offsets: Vec<u32>,
        pub indices: Vec<u32>,
        pub values: Vec<f64>,
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| match sparse::market::parse(text) {
    Ok(sparse::Matrix { rows, columns, offsets, indices, values }) => {
        assert_eq!((offsets.len(), offsets[0]), (rows + 1, 0));
        assert_eq!([offsets[rows] as usize, indices.len()], [values.len(); 2]);
        for ends in offsets.windows(2) {
            assert!(indices[ends[0] as usize..ends[1] as usize].is_sorted_by(|a, b| a < b));
        }
        assert!(indices.iter().all(|&column| (column as usize) < columns));
        assert!(values.iter().all(|value| value.is_finite()));
    }
    Err(error) => assert!(format!("{error:#}").len() < 1000, "{error:#}"),
});
