//! The apostrophe that keeps a spreadsheet from taking a CSV file's text for a formula.

pub fn as_text(cell: String) -> String {
    if is_formula(&cell) { format!("'{cell}") } else { cell }
}

/// Undoes [`as_text`].
pub fn as_given(cell: String) -> String {
    cell.strip_prefix('\'').filter(|rest| is_formula(rest)).map(str::to_owned).unwrap_or(cell)
}

fn is_formula(cell: &str) -> bool {
    let is_number = || cell.replace(',', ".").parse::<f64>().is_ok_and(f64::is_finite);
    cell.len() > 1 && cell.trim_start().starts_with(['=', '+', '-', '@']) && !is_number()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formula_gets_an_apostrophe_and_a_number_does_not() {
        for formula in ["=1+1", " =A1", "@SUM(A1)", "-2+3", "+49 30 123", "-inf"] {
            assert_eq!(as_text(formula.into()), format!("'{formula}"));
            assert_eq!(as_given(as_text(formula.into())), formula);
        }
        for harmless in ["-5", "-0,5", "+3.1e2", "-", "a=b", "", "'tis"] {
            assert_eq!(as_given(harmless.into()), harmless);
            assert_eq!(as_text(harmless.into()), harmless);
        }
    }
}
