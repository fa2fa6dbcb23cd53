//! Each library's public API against its snapshot in `api/`. `UPDATE_API=1` rewrites those.
//!
//! Bodies are printed as `{}`, so a trait's method has a default unless it ends in `;`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::mem::take;
use std::path::Path;

use syn::{Attribute, Expr, Fields, FnArg, ImplItem, Item, ItemImpl, Lit, Meta, Pat, Signature};
use syn::{TraitItem, Type, TypeParamBound, UseTree, Visibility};

const CRATES: [(&str, &str); 8] = [
    ("rlcore", "rlcore"),
    ("rltrain", "rlcore/train"),
    ("algos", "algos"),
    ("envs", "envs"),
    ("mine", "envs/mine"),
    ("executors", "executors"),
    ("models", "models"),
    ("experiments", "experiments"),
];
const SHOWN: [&str; 7] =
    ["async_trait", "cfg", "default", "deprecated", "derive", "non_exhaustive", "repr"];

/// A name that a module defines or imports. A glob's is `*`, and an impl has none.
#[derive(Clone)]
struct Entry {
    home: Vec<String>,
    name: String,
    is_public: bool,
    /// Its own, and the cfgs of the modules and imports on the way to it.
    attrs: Vec<Attribute>,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Module,
    Import(Vec<String>),
    Item(Box<Item>),
}

struct Crate {
    manifest: String,
    entries: Vec<Entry>,
}

#[test]
fn the_public_api_matches_its_snapshots() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut changes = String::new();
    for (name, folder) in CRATES {
        let now = Crate::open(&here.join("..").join(folder)).describe(name);
        let path = here.join(format!("api/{name}.txt"));
        if std::env::var("UPDATE_API").is_ok_and(|value| value == "1") {
            fs::create_dir_all(here.join("api")).unwrap();
            fs::write(&path, &now).unwrap();
        }
        let before = fs::read_to_string(&path).unwrap_or_default();
        if !before.lines().eq(now.lines()) {
            changes += &format!("api/{name}.txt differs, at least in its order:\n");
            let (before, now) = (labelled(&before), labelled(&now));
            changes.extend(before.difference(&now).map(|line| format!("- {line}\n")));
            changes.extend(now.difference(&before).map(|line| format!("+ {line}\n")));
        }
    }
    assert!(changes.is_empty(), "{changes}If this is meant, run the test with UPDATE_API=1");
}

impl Crate {
    fn open(folder: &Path) -> Self {
        let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        let mut this = Self { manifest, entries: Vec::new() };
        this.add(parse(&folder.join("src/lib.rs")), &folder.join("src"), &[], &[]);
        this
    }

    /// `folder` holds the files of the module's children.
    fn add(&mut self, items: Vec<Item>, folder: &Path, home: &[String], cfgs: &[Attribute]) {
        for mut item in items {
            let (own, vis, name) = match &mut item {
                Item::Const(it) => (&mut it.attrs, Some(&it.vis), Some(&it.ident)),
                Item::Enum(it) => (&mut it.attrs, Some(&it.vis), Some(&it.ident)),
                Item::Fn(it) => (&mut it.attrs, Some(&it.vis), Some(&it.sig.ident)),
                Item::Impl(it) => (&mut it.attrs, None, None),
                Item::Macro(it) => (&mut it.attrs, None, it.ident.as_ref()),
                Item::Mod(it) => (&mut it.attrs, Some(&it.vis), Some(&it.ident)),
                Item::Static(it) => (&mut it.attrs, Some(&it.vis), Some(&it.ident)),
                Item::Struct(it) => (&mut it.attrs, Some(&it.vis), Some(&it.ident)),
                Item::Trait(it) => (&mut it.attrs, Some(&it.vis), Some(&it.ident)),
                Item::Type(it) => (&mut it.attrs, Some(&it.vis), Some(&it.ident)),
                Item::Union(it) => (&mut it.attrs, Some(&it.vis), Some(&it.ident)),
                Item::Use(it) => (&mut it.attrs, Some(&it.vis), None),
                _ => continue,
            };
            let attrs = [cfgs.to_vec(), take(own)].concat();
            let is_public = vis.is_some_and(is_pub);
            let name = name.map(ToString::to_string).unwrap_or_default();
            if is_for_tests(&attrs) {
                continue;
            }
            let named = match item {
                Item::Use(it) => imports(&it.tree, &[]),
                Item::Mod(it) => {
                    let inner = folder.join(&name);
                    let usual = [inner.with_extension("rs"), inner.join("mod.rs")];
                    let stated = attrs.iter().find_map(stated_path).map(|path| folder.join(path));
                    let file = stated.or(usual.into_iter().find(|file| file.exists()));
                    let items = it.content.map_or_else(|| parse(&file.expect(&name)), |it| it.1);
                    self.add(items, &inner, &child(home, &name), &only(&attrs, &["cfg"]));
                    vec![(name, Kind::Module)]
                }
                item => vec![(name, Kind::Item(Box::new(item)))],
            };
            for (name, kind) in named {
                let (home, attrs) = (home.to_vec(), attrs.clone());
                self.entries.push(Entry { home, name, is_public, attrs, kind });
            }
        }
    }

    /// What `path` means in the module `at`. An import is left only where it leads to another crate.
    fn find(&self, at: &[String], path: &[String]) -> Vec<Entry> {
        let Some((first, rest)) = path.split_first() else { return Vec::new() };
        let mut inside = self.entries.iter().filter(|entry| entry.home == at);
        match first.as_str() {
            "crate" => self.find(&[], rest),
            "self" => self.find(at, rest),
            "super" => self.find(&at[..at.len() - 1], rest),
            "*" => inside.filter(|it| it.is_exported()).flat_map(|it| self.follow(it)).collect(),
            _ if rest.is_empty() => {
                let may_be = |it: &&Entry| it.name == *first || (it.name == "*" && it.is_public);
                let found = inside.filter(may_be).flat_map(|entry| self.follow(entry));
                found.filter(|entry| entry.name == *first).collect()
            }
            _ if inside.any(|it| it.name == *first && matches!(it.kind, Kind::Module)) => {
                self.find(&child(at, first), rest)
            }
            _ if first == "std" || self.depends_on(first) => {
                let (name, kind) = (path[path.len() - 1].clone(), Kind::Import(path.to_vec()));
                vec![Entry { home: Vec::new(), name, is_public: true, attrs: Vec::new(), kind }]
            }
            _ => Vec::new(),
        }
    }

    fn depends_on(&self, name: &str) -> bool {
        let mut keys = self.manifest.lines().filter_map(|line| line.split(['.', ' ']).next());
        keys.any(|key| key.replace('-', "_") == name)
    }

    /// The definitions behind an entry, under the name that it gives them.
    fn follow(&self, entry: &Entry) -> Vec<Entry> {
        let Kind::Import(path) = &entry.kind else { return vec![entry.clone()] };
        // A lone name is a crate or a macro, and would lead back to this import.
        let mut found = if path.len() > 1 { self.find(&entry.home, path) } else { Vec::new() };
        found.retain(|it| it.is_public || !entry.is_public);
        let (path, home) = (path.join("::"), entry.home.join("::"));
        assert!(!found.is_empty() || !entry.is_exported(), "cannot resolve {path} in `{home}`");
        for it in &mut found {
            it.attrs.extend(only(&entry.attrs, &["cfg", "deprecated"]));
            if entry.name != "*" && it.name != entry.name {
                assert!(!matches!(it.kind, Kind::Module) || !entry.is_public, "{path} is renamed");
                it.name.clone_from(&entry.name);
            }
        }
        found
    }

    /// Everything that can be named through the module `at`, by path.
    fn exports(&self, at: &[String], prefix: &str) -> Vec<(String, Entry)> {
        let mut all = Vec::new();
        for entry in self.find(at, &["*".into()]).into_iter().filter(Entry::is_exported) {
            let path = format!("{prefix}::{}", entry.name);
            if matches!(entry.kind, Kind::Module) {
                all.extend(self.exports(&child(&entry.home, &entry.name), &path));
            }
            all.push((path, entry));
        }
        all
    }

    /// The type or trait of this crate that `path` names.
    fn local(&self, at: &[String], path: &syn::Path) -> Option<String> {
        let path = Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string()));
        self.find(at, &path).iter().find_map(Entry::identity)
    }

    /// Those of this crate among an impl's type and its trait, in that order.
    fn subjects(&self, at: &[String], block: &ItemImpl) -> Vec<String> {
        let paths =
            type_path(&block.self_ty).into_iter().chain(block.trait_.iter().map(|it| &it.1));
        paths.filter_map(|path| self.local(at, path)).collect()
    }

    fn describe(&self, name: &str) -> String {
        let exports = self.exports(&[], name);
        let public = BTreeSet::from_iter(exports.iter().filter_map(|(_, entry)| entry.identity()));
        let mut impls: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        let mut blocks = BTreeSet::new();
        for entry in self.entries.iter().filter(|entry| !is_hidden(&entry.attrs)) {
            let Kind::Item(item) = &entry.kind else { continue };
            if let Item::Impl(block) = &**item {
                let subjects = self.subjects(&entry.home, block);
                if !subjects.is_empty() && subjects.iter().all(|it| public.contains(it)) {
                    let texts = split(block).into_iter().map(|it| print(&entry.attrs, it));
                    impls.entry(subjects[0].clone()).or_default().extend(texts);
                }
            } else if !only(&entry.attrs, &["macro_export"]).is_empty() {
                blocks.insert(format!("// {name}::{0}!\nmacro_rules! {0}\n", entry.name));
            }
        }
        for (path, entry) in &exports {
            let item = match &entry.kind {
                Kind::Module => syn::parse_str(&format!("pub mod {};", entry.name)).unwrap(),
                Kind::Import(to) => syn::parse_str(&format!("pub use {};", to.join("::"))).unwrap(),
                Kind::Item(item) => outline(Item::clone(item)),
            };
            let mut block = format!("// {path}\n{}", print(&entry.attrs, item));
            let own = entry.identity().and_then(|identity| impls.get(&identity));
            block.extend(own.into_iter().flatten().map(String::as_str));
            blocks.insert(block);
        }
        Vec::from_iter(blocks).join("\n")
    }
}

impl Entry {
    fn is_exported(&self) -> bool {
        self.is_public && !is_hidden(&self.attrs)
    }

    /// Where a type or trait is defined, whatever it is exported as.
    fn identity(&self) -> Option<String> {
        let Kind::Item(item) = &self.kind else { return None };
        let ident = match &**item {
            Item::Enum(it) => &it.ident,
            Item::Struct(it) => &it.ident,
            Item::Trait(it) => &it.ident,
            Item::Type(it) => &it.ident,
            _ => return None,
        };
        Some(child(&self.home, ident).join("::"))
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let parsed = syn::parse_file(&fs::read_to_string(file).unwrap());
    parsed.unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

fn child(path: &[String], name: impl ToString) -> Vec<String> {
    [path, &[name.to_string()]].concat()
}

fn imports(tree: &UseTree, prefix: &[String]) -> Vec<(String, Kind)> {
    let (name, path) = match tree {
        UseTree::Path(it) => return imports(&it.tree, &child(prefix, &it.ident)),
        UseTree::Group(it) => return it.items.iter().flat_map(|it| imports(it, prefix)).collect(),
        UseTree::Name(it) if it.ident == "self" => {
            (prefix[prefix.len() - 1].clone(), prefix.into())
        }
        UseTree::Name(it) => (it.ident.to_string(), child(prefix, &it.ident)),
        UseTree::Rename(it) => (it.rename.to_string(), child(prefix, &it.ident)),
        UseTree::Glob(_) => ("*".to_owned(), child(prefix, "*")),
    };
    vec![(name, Kind::Import(path))]
}

fn type_path(ty: &Type) -> Option<&syn::Path> {
    match ty {
        Type::Path(it) => Some(&it.path),
        Type::Reference(it) => type_path(&it.elem),
        Type::TraitObject(it) => match it.bounds.first()? {
            TypeParamBound::Trait(bound) => Some(&bound.path),
            _ => None,
        },
        _ => None,
    }
}

fn stated_path(attr: &Attribute) -> Option<String> {
    let Meta::NameValue(pair) = &attr.meta else { return None };
    let Expr::Lit(syn::ExprLit { lit: Lit::Str(path), .. }) = &pair.value else { return None };
    pair.path.is_ident("path").then(|| path.value())
}

fn only(attrs: &[Attribute], names: &[&str]) -> Vec<Attribute> {
    let is_named = |attr: &&Attribute| names.iter().any(|name| attr.path().is_ident(*name));
    attrs.iter().filter(is_named).cloned().collect()
}

fn says(attrs: &[Attribute], name: &str, start: &str) -> bool {
    let mut lists = attrs.iter().filter_map(|attr| attr.meta.require_list().ok());
    lists.any(|list| {
        list.path.is_ident(name) && list.tokens.to_string().replace(' ', "").starts_with(start)
    })
}

fn is_for_tests(attrs: &[Attribute]) -> bool {
    says(attrs, "cfg", "test") || says(attrs, "cfg", "all(test,")
}

fn is_hidden(attrs: &[Attribute]) -> bool {
    says(attrs, "doc", "hidden") || is_for_tests(attrs)
}

fn is_pub(vis: &Visibility) -> bool {
    matches!(vis, Visibility::Public(_))
}

/// Leaves the attributes that callers can depend on, and returns whether their owner is shown.
fn tidy(attrs: &mut Vec<Attribute>) -> bool {
    let is_shown = !is_hidden(attrs);
    *attrs = only(attrs, &SHOWN);
    is_shown
}

/// A binding's `mut` belongs to the body.
fn empty(signature: &mut Signature, body: Option<&mut syn::Block>) {
    if let Some(body) = body {
        body.stmts.clear();
    }
    for input in &mut signature.inputs {
        match input {
            FnArg::Receiver(it) if it.reference.is_none() => it.mutability = None,
            FnArg::Receiver(_) => {}
            FnArg::Typed(it) => {
                if let Pat::Ident(binding) = &mut *it.pat {
                    binding.mutability = None;
                }
            }
        }
    }
}

/// A private field forbids a struct literal, so `_: _` stands for all that there are.
fn hide_fields(fields: &mut Fields, all_public: bool) {
    for field in fields.iter_mut() {
        if !(tidy(&mut field.attrs) && (all_public || is_pub(&field.vis))) {
            field.attrs.clear();
            (field.vis, field.ty) = (Visibility::Inherited, syn::parse_str("_").unwrap());
            field.ident = field.ident.take().map(|ident| syn::Ident::new("_", ident.span()));
        }
    }
    if let Fields::Named(it) = fields {
        let all = take(&mut it.named).into_iter();
        let (private, public): (Vec<_>, Vec<_>) =
            all.partition(|it| matches!(it.ty, Type::Infer(_)));
        it.named = public.into_iter().chain(private.into_iter().take(1)).collect();
    }
}

fn outline(mut item: Item) -> Item {
    match &mut item {
        Item::Const(it) => *it.expr = syn::parse_str("_").unwrap(),
        Item::Static(it) => *it.expr = syn::parse_str("_").unwrap(),
        Item::Fn(it) => empty(&mut it.sig, Some(&mut *it.block)),
        Item::Struct(it) => hide_fields(&mut it.fields, false),
        Item::Enum(it) => {
            for mut variant in take(&mut it.variants) {
                hide_fields(&mut variant.fields, true);
                if tidy(&mut variant.attrs) {
                    it.variants.push(variant);
                }
            }
        }
        Item::Trait(it) => it.items.retain_mut(|member| match member {
            TraitItem::Fn(it) => {
                empty(&mut it.sig, it.default.as_mut());
                tidy(&mut it.attrs)
            }
            TraitItem::Const(it) => tidy(&mut it.attrs),
            TraitItem::Type(it) => tidy(&mut it.attrs),
            _ => true,
        }),
        _ => {}
    }
    item
}

/// A trait impl's header and types, or an impl for each public member, so that moving one is no change.
fn split(block: &ItemImpl) -> Vec<Item> {
    let mut header = block.clone();
    let mut members = take(&mut header.items);
    members.retain_mut(|member| match member {
        ImplItem::Fn(it) => {
            empty(&mut it.sig, Some(&mut it.block));
            is_pub(&it.vis) && tidy(&mut it.attrs)
        }
        ImplItem::Const(it) => {
            it.expr = syn::parse_str("_").unwrap();
            is_pub(&it.vis) && tidy(&mut it.attrs)
        }
        ImplItem::Type(it) => tidy(&mut it.attrs),
        _ => false,
    });
    let with = |items: Vec<ImplItem>| Item::Impl(ItemImpl { items, ..header.clone() });
    match block.trait_ {
        Some(_) => vec![with(members)],
        None => members.into_iter().map(|member| with(vec![member])).collect(),
    }
}

fn print(attrs: &[Attribute], item: Item) -> String {
    // prettyplease prints attributes only on an item.
    let mut holder: syn::ItemStruct = syn::parse_str("struct Holder;").unwrap();
    holder.attrs = only(attrs, &SHOWN);
    let items = vec![Item::Struct(holder), item];
    let text = prettyplease::unparse(&syn::File { shebang: None, attrs: Vec::new(), items });
    text.replacen("struct Holder;\n", "", 1)
}

/// Each line after the path of its item, since many items have lines that are alike.
fn labelled(snapshot: &str) -> BTreeSet<String> {
    let (mut path, mut lines) = ("", BTreeSet::new());
    for line in snapshot.lines().filter(|line| !line.is_empty()) {
        if let Some(next) = line.strip_prefix("// ") {
            path = next;
        } else {
            lines.insert(format!("{path}: {}", line.trim()));
        }
    }
    lines
}
