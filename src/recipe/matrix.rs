//! A model's `matrix` of values, expanded to one named model for each combination.

use std::collections::BTreeMap;

use anyhow::Result;
use toml::{Table, Value};

use super::source::{Source, merge};

const MOST: usize = 1000;
/// Keys that belong to the model itself. Any other is taken for one of `train`'s.
const OWN: &[&str] = &[
    "task",
    "base",
    "layers",
    "tolerance",
    "head",
    "formats",
    "vocabulary",
    "vocabulary_budget",
    "max_length",
    "decoding",
    "abstain",
    "teacher",
    "unlabelled",
    "exports",
];

/// A model so far: its name, its name without the seed, and its keys.
type Combination = (String, String, Table);

/// Returns each new model's name without its seed, if it has one.
pub fn expand(recipe: &mut Table, source: &mut Source) -> Result<BTreeMap<String, String>> {
    let (Some(Value::Table(models)), mut groups) = (recipe.get_mut("models"), BTreeMap::new()) else {
        return Ok(BTreeMap::new());
    };
    let swept: Vec<String> = models
        .iter()
        .filter(|(_, model)| model.get("matrix").is_some())
        .map(|(name, _)| name.clone())
        .collect();
    for name in swept {
        let Some(Value::Table(mut model)) = models.remove(&name) else { continue };
        let fault = |message: String| {
            source.error(
                &["models", &name, "matrix"],
                message,
                "give lists of values, as in matrix = { layers = [2, 4], seed = [0, 1, 2] }",
            )
        };
        let Some(Value::Table(mut matrix)) = model.remove("matrix") else {
            return Err(fault("it is not a table".into()));
        };
        match matrix.remove("train") {
            Some(Value::Table(train)) => matrix.extend(train),
            Some(_) => return Err(fault("`train` is not a table of lists".into())),
            None => {}
        }
        // `--set` overrides the matrix too.
        let set = source.overrides.get("models").and_then(|models| models.get(&name));
        matrix.retain(|key, _| {
            let table = if OWN.contains(&key) { set } else { set.and_then(|set| set.get("train")) };
            table.and_then(|table| table.get(key.trim_start_matches("train."))).is_none()
        });
        let mut combinations = vec![(name.clone(), name.clone(), model)];
        for (key, values) in &matrix {
            let values = values
                .as_array()
                .filter(|values| !values.is_empty())
                .ok_or_else(|| fault(format!("`{key}` is not a list of values")))?;
            if combinations.len() * values.len() > MOST {
                return Err(fault(format!("it expands to more than the limit of {MOST} models")));
            }
            combinations = combinations
                .iter()
                .flat_map(|so_far| {
                    values.iter().map(|value| with(so_far, key.trim_start_matches("train."), value))
                })
                .collect();
        }
        let mut names = Vec::new();
        for (own, group, model) in combinations {
            if models.insert(own.clone(), model.into()).is_some() {
                return Err(fault(format!("two models would be named `{own}`")));
            }
            groups.extend((own != group).then(|| (own.clone(), group)));
            names.push(own);
        }
        source.swept.extend(names.into_iter().filter(|own| *own != name).map(|own| (own, name.clone())));
    }
    Ok(groups)
}

fn with((name, group, model): &Combination, key: &str, value: &Value) -> Combination {
    let spelled = value.as_str().map_or_else(
        || value.to_string(),
        |text| text.trim_end_matches('/').rsplit('/').next().unwrap_or(text).into(),
    );
    let words: Vec<&str> = spelled
        .split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    let short = match key {
        "base" | "head" | "teacher" => "",
        "learning_rate" => "lr",
        key => key,
    };
    let (part, mut model, set) = (
        format!("-{short}{}", words.join("_")),
        model.clone(),
        Table::from_iter([(key.to_owned(), value.clone())]),
    );
    merge(
        &mut model,
        if OWN.contains(&key) { set } else { Table::from_iter([("train".to_owned(), set.into())]) },
    );
    (name.clone() + &part, if key == "seed" { group.clone() } else { group.clone() + &part }, model)
}
