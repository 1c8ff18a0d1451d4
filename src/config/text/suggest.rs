//! Suggests what a misspelt name may have meant.

/// "did you mean" where a choice is close to `wrong`, else the choices.
pub fn suggest<'a>(wrong: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let choices: Vec<_> = choices.into_iter().collect();
    let distance = |choice: &str| strsim::damerau_levenshtein(&wrong.to_lowercase(), &choice.to_lowercase());
    let closest = choices.iter().min_by_key(|choice| distance(choice));
    match closest {
        Some(choice) if distance(choice) <= (wrong.len() / 3).max(1) => format!("did you mean `{choice}`?"),
        Some(_) => format!("the choices are {}", choices.join(", ")),
        None => "there is none to choose from".into(),
    }
}
