//! Reads a crate's modules, and finds which of its files use each other's items.
//!
//! Paths are resolved, and types aren't. So a call of a method counts only through the path that names its type.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use e2e::Result;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Ident, Item, Token, UseTree, Visibility};

/// The segments of a path.
type Segments = Vec<String>;

/// For each file, the other files that it uses, each with the name of one item that it takes from there.
pub type Uses = BTreeMap<PathBuf, BTreeMap<PathBuf, String>>;

/// How many imports a name is followed through. Two modules may import each other's names with `*`.
const MAX_IMPORTS: usize = 8;

/// The modules of a crate, by their path from its root. Test modules are left out.
#[derive(Default)]
pub struct Crate(BTreeMap<Segments, Module>);

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// The names of the items that it defines, other than modules.
    items: BTreeSet<String>,
    /// Each name that a `use` brings in, and the path that it stands for.
    imports: BTreeMap<String, Segments>,
    /// The paths before each `::*`.
    globs: Vec<Segments>,
    /// The paths in its code and in its private `use` lines.
    paths: Vec<Segments>,
}

/// What a path leads to.
enum Definition<'a> {
    Module(Segments),
    Item { file: &'a Path, name: &'a str },
}

impl Crate {
    /// Reads the crate whose `lib.rs` or `main.rs` this is.
    pub fn read(root: &Path) -> Result<Self> {
        let mut modules = Self::default();
        modules.add(&[], root, &root.with_file_name(""), &parse(root)?)?;
        Ok(modules)
    }

    /// Adds a module and its children, whose files are in `directory`.
    fn add(&mut self, at: &[String], file: &Path, directory: &Path, items: &[Item]) -> Result<()> {
        let mut module = Module {
            file: file.into(),
            ..Module::default()
        };
        for item in items {
            let Item::Mod(child) = item else {
                module.items.extend(name_of(item).map(Ident::to_string));
                module.visit_item(item);
                continue;
            };
            if child.attrs.iter().any(is_cfg_test) {
                continue;
            }
            let name = child.ident.to_string();
            let at = joined(at, &name);
            let directory = directory.join(name);
            if let Some((_, items)) = &child.content {
                self.add(&at, file, &directory, items)?;
            } else {
                let file = directory.with_extension("rs");
                self.add(&at, &file, &directory, &parse(&file)?)?;
            }
        }
        self.0.insert(at.to_vec(), module);
        Ok(())
    }

    pub fn uses(&self) -> Uses {
        let mut uses = Uses::new();
        for (at, module) in &self.0 {
            let used = uses.entry(module.file.clone()).or_default();
            for path in &module.paths {
                if let Some(Definition::Item { file, name }) = self.resolve(at, path, 0)
                    && file != module.file
                {
                    used.insert(file.into(), name.into());
                }
            }
        }
        uses
    }

    /// `None` for a path into another crate, and for a local name.
    fn resolve(&self, from: &[String], path: &[String], imports: usize) -> Option<Definition<'_>> {
        let (name, rest) = path.split_first()?;
        let child = joined(from, name);
        let has_child = self.0.contains_key(&child);
        let found = match name.as_str() {
            "crate" => Definition::Module(Vec::new()),
            "self" => Definition::Module(from.to_vec()),
            "super" => Definition::Module(from.split_last()?.1.to_vec()),
            // A function may have the name of a module. Only the module can have more segments after it.
            _ if has_child && !rest.is_empty() => Definition::Module(child),
            _ => self
                .look_up(from, name, imports)
                .or(has_child.then_some(Definition::Module(child)))?,
        };
        match found {
            Definition::Module(at) if !rest.is_empty() => self.resolve(&at, rest, imports),
            found => Some(found),
        }
    }

    /// Finds a name among what a module defines or imports.
    fn look_up(&self, at: &[String], name: &str, imports: usize) -> Option<Definition<'_>> {
        let module = self.0.get(at).filter(|_| imports < MAX_IMPORTS)?;
        if let Some(name) = module.items.get(name) {
            let file = &module.file;
            return Some(Definition::Item { file, name });
        }
        if let Some(path) = module.imports.get(name) {
            return self.resolve(at, path, imports + 1);
        }
        let mut globs = module.globs.iter();
        globs.find_map(|glob| self.resolve(at, &joined(glob, name), imports + 1))
    }
}

impl Module {
    fn import(&mut self, prefix: &[String], tree: &UseTree, is_private: bool) {
        let (ident, name) = match tree {
            UseTree::Name(it) => (&it.ident, &it.ident),
            UseTree::Rename(it) => (&it.ident, &it.rename),
            UseTree::Glob(_) => return self.globs.push(prefix.to_vec()),
            UseTree::Path(it) => {
                let prefix = joined(prefix, &it.ident.to_string());
                return self.import(&prefix, &it.tree, is_private);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.import(prefix, tree, is_private);
                }
                return;
            }
        };
        let path = joined(prefix, &ident.to_string());
        if is_private {
            self.paths.push(path.clone());
        }
        let name = match prefix.last() {
            Some(module) if name == "self" => module.clone(),
            _ => name.to_string(),
        };
        self.imports.insert(name, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !item.attrs.iter().any(is_cfg_test) {
            self.import(&[], &item.tree, matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|it| it.ident.to_string());
        self.paths.push(segments.collect());
        visit::visit_path(self, path);
    }

    /// The arguments of a macro are read if they are expressions, as those of `format!` are.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        for argument in arguments.iter().flatten() {
            self.visit_expr(argument);
        }
    }
}

fn parse(file: &Path) -> Result<Vec<Item>> {
    Ok(syn::parse_file(&fs::read_to_string(file)?)?.items)
}

fn joined(path: &[String], name: &str) -> Segments {
    [path, &[name.to_owned()]].concat()
}

fn name_of(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(it) => Some(&it.ident),
        Item::Enum(it) => Some(&it.ident),
        Item::Fn(it) => Some(&it.sig.ident),
        Item::Static(it) => Some(&it.ident),
        Item::Struct(it) => Some(&it.ident),
        Item::Trait(it) => Some(&it.ident),
        Item::Type(it) => Some(&it.ident),
        _ => None,
    }
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args().is_ok_and(|it: Ident| it == "test")
}
