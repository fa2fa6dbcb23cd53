//! Completing the chosen block with the imports and helpers that other blocks of its reply hold.
//!
//! Only what that block uses and lacks is taken, so drafts, examples and tests stay out.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::names::{assigned, defined_by};
use super::outline::{Kind, Statement};
use crate::data::text::{identifiers, is_name_char};

/// A statement's block, and its number there.
type Place = (usize, usize);

/// The lines of `blocks[chosen]`, with what it needs from the others after its own imports.
///
/// `tested_names` are needed too, if a block defines them.
pub(super) fn completed<'a>(
    blocks: &[Vec<Statement<'a>>],
    chosen: usize,
    tested_names: &HashSet<&str>,
) -> Vec<&'a str> {
    let own = &blocks[chosen];
    let at = |(block, number): Place| &blocks[block][number];
    let taken = needed(blocks, chosen, tested_names);
    let is_import = |statement: &&Statement| statement.kind() == Kind::Import;
    let (imports, helpers): (Vec<_>, Vec<_>) = taken.into_iter().map(at).partition(is_import);
    let (header, body) = own.split_at(own.iter().take_while(is_import).count());
    let mut seen = HashSet::<_>::from_iter(header.iter().map(text));
    let imports = imports.into_iter().filter(|import| seen.insert(text(import)));
    let statements = header.iter().chain(imports).chain(helpers).chain(body);
    statements.flat_map(|statement| statement.lines.iter().copied()).collect()
}

fn needed(blocks: &[Vec<Statement>], chosen: usize, tested: &HashSet<&str>) -> BTreeSet<Place> {
    let own = &blocks[chosen];
    let providers = providers(blocks, chosen, tested);
    let own_names = HashSet::<_>::from_iter(own.iter().flat_map(bound));
    let is_defined = |name: &&str| {
        let kind = |(block, number): &Place| blocks[*block][*number].kind();
        providers.get(name).is_some_and(|places| matches!(kind(&places[0]), Kind::Definition(_)))
    };
    let mut wanted = Vec::from_iter(own.iter().flat_map(used));
    wanted.extend(tested.iter().copied().filter(is_defined));
    wanted.retain(|name| !own_names.contains(name));
    // What is bound inside the chosen block's functions hides nothing from a helper.
    let mut settled = HashSet::<_>::from_iter(own.iter().flat_map(provided));
    let mut taken = BTreeSet::new();
    while let Some(name) = wanted.pop() {
        let Some(places) = providers.get(name).filter(|_| settled.insert(name)) else { continue };
        for &(block, number) in places {
            let statement = &blocks[block][number];
            if taken.insert((block, number)) && statement.kind() != Kind::Import {
                let local = HashSet::<_>::from_iter(bound(statement));
                wanted.extend(used(statement).filter(|name| !local.contains(name)));
            }
        }
    }
    // These imports do not say which names they bring.
    for (index, block) in blocks.iter().enumerate().filter(|(index, _)| *index != chosen) {
        let is_used = taken.range((index, 0)..(index + 1, 0)).next().is_some();
        if is_used || block.iter().all(|statement| statement.kind() == Kind::Import) {
            let wholesale = block.iter().enumerate().filter(|(_, it)| is_wholesale(it));
            taken.extend(wholesale.map(|(number, _)| (index, number)));
        }
    }
    taken
}

/// For each name, the statements that give it in the last block that does. A definition comes
/// before an import of that name, which an example may have.
fn providers<'s>(
    blocks: &'s [Vec<Statement>],
    chosen: usize,
    tested: &HashSet<&str>,
) -> HashMap<&'s str, Vec<Place>> {
    let own_names = HashSet::<_>::from_iter(blocks[chosen].iter().filter_map(defined));
    let mut providers: HashMap<&str, Vec<Place>> = HashMap::new();
    for (index, block) in blocks.iter().enumerate().filter(|(index, _)| *index != chosen) {
        for (number, statement) in block.iter().enumerate() {
            // An example's variables come from calling the chosen code, or from the keyboard.
            let is_example = matches!(statement.kind(), Kind::Assignment(_))
                && used(statement)
                    .any(|name| own_names.contains(name) || name == "input" && !tested.is_empty());
            for name in provided(statement).into_iter().filter(|_| !is_example) {
                let places = providers.entry(name).or_default();
                let is_defined =
                    places.first().is_some_and(|(b, n)| defined(&blocks[*b][*n]).is_some());
                if is_defined && defined(statement).is_none() {
                    continue;
                }
                if places.first().is_some_and(|(block, _)| *block != index) {
                    places.clear();
                }
                places.push((index, number));
            }
        }
    }
    providers
}

fn defined<'s>(statement: &'s Statement) -> Option<&'s str> {
    match statement.kind() {
        Kind::Definition(name) => Some(name),
        _ => None,
    }
}

/// The names that `statement` gives to the rest of its program.
fn provided<'s>(statement: &'s Statement) -> Vec<&'s str> {
    match statement.kind() {
        Kind::Definition(name) | Kind::Assignment(name) => vec![name],
        Kind::Import if is_wholesale(statement) => Vec::new(),
        Kind::Import => {
            // Go names its packages in strings, and JavaScript ends with where they are from.
            let quoted = statement.lines.iter().filter_map(|line| line.split('"').nth(1));
            let packages = quoted.filter_map(|path| path.rsplit('/').next());
            let named =
                identifiers(&statement.code).skip_while(|word| !["import", "use"].contains(word));
            named.skip(1).filter(|word| !["as", "from"].contains(word)).chain(packages).collect()
        }
        Kind::Other => Vec::new(),
    }
}

fn is_wholesale(statement: &Statement) -> bool {
    let code = statement.code.trim();
    statement.kind() == Kind::Import
        && (code.starts_with('#')
            || code.starts_with("using")
            || code.starts_with("typedef")
            || code.trim_end_matches(';').ends_with('*'))
}

/// The names that `statement` may bind anywhere in itself. Too many does no harm.
fn bound<'s>(statement: &'s Statement) -> Vec<&'s str> {
    let mut names = provided(statement);
    for line in statement.code.lines().map(str::trim) {
        names.extend(
            assigned(line).filter(|it| !it.contains(['[', '.'])).into_iter().flat_map(identifiers),
        );
        names.extend(defined_by(line));
        if line.starts_with("import ") || line.starts_with("from ") {
            names.extend(identifiers(line));
        }
        if defined_by(line).is_some() && !line.starts_with("class ") {
            // A parameter's name comes first, and its type or default may need a helper.
            let parameters = line.split(['(', ',']).skip(1);
            names.extend(
                parameters
                    .filter_map(|it| identifiers(it.split([':', '=', ')']).next()?).next_back()),
            );
        }
        let precedes_loop = |word: &&str| *word != "for";
        let is_target = |word: &&str| !["in", "of", "range"].contains(word);
        names.extend(
            identifiers(line).skip_while(precedes_loop).skip(1).take_while(is_target).take(3),
        );
    }
    names
}

/// The names in `statement`, but for those of attributes.
fn used<'s>(statement: &'s Statement) -> impl Iterator<Item = &'s str> {
    let paths = statement.code.split(|c| !is_name_char(c) && c != '.');
    paths.flat_map(|path| path.split("..")).filter_map(|path| path.split('.').next())
}

fn text(statement: &Statement) -> String {
    statement.lines.join("\n").trim().into()
}
