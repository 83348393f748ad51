// The programs of docs/frameworks.md need candle, so they are doctests of tilebake-candle, in candle/.
// With no place for the page here, this package does not compile them.
