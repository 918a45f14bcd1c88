//! Frameworks, and the one parameter of each that selects its components.

use crate::{Declaration, Error, List, Param, Setting, Settings};

/// One implementation of a framework. `T` is what the framework needs in order to use it.
pub struct Component<T: 'static> {
    pub name: &'static str,
    pub help: &'static str,
    pub params: &'static [&'static Declaration],
    pub implementation: T,
}

impl<T> Component<T> {
    pub const fn new(name: &'static str, help: &'static str, implementation: T) -> Self {
        Self { name, help, params: &[], implementation }
    }

    pub const fn with(mut self, params: &'static [&'static Declaration]) -> Self {
        self.params = params;
        self
    }
}

/// One task of prun, with the components that implement it, in their default order of priority.
pub struct Framework<T: 'static> {
    /// The parameter that selects the components. It has the framework's name and help text.
    selection: Param<List>,
    params: &'static [&'static Declaration],
    components: &'static [&'static Component<T>],
    aliases: &'static [(&'static str, &'static str)],
    in_libpmix: &'static [&'static str],
}

impl<T> Framework<T> {
    pub const fn new(
        name: &'static str,
        help: &'static str,
        components: &'static [&'static Component<T>],
    ) -> Self {
        let selection = Param::new(name, "", help);
        Self { selection, params: &[], components, aliases: &[], in_libpmix: &[] }
    }

    pub const fn with(mut self, params: &'static [&'static Declaration]) -> Self {
        self.params = params;
        self
    }

    /// Adds Open MPI's names for the framework, and for the components that prun names differently.
    pub const fn also(
        mut self,
        synonyms: &'static [&'static str],
        aliases: &'static [(&'static str, &'static str)],
    ) -> Self {
        (self.selection.declaration.synonyms, self.aliases) = (synonyms, aliases);
        self
    }

    /// Declares that libpmix has a framework of the same name. A selection that names one of
    /// `components` is passed to libpmix too.
    pub const fn shared_with_libpmix(mut self, components: &'static [&'static str]) -> Self {
        self.in_libpmix = components;
        self
    }

    pub fn name(&self) -> &'static str {
        self.selection.declaration.name
    }

    /// The selection as it was given.
    pub fn setting(&'static self, settings: &Settings) -> Setting<String> {
        settings.text(&self.selection.declaration).to_text()
    }

    /// The components to use, best first: `a,b` keeps only those, in that order, and `^a,b` or
    /// `!a,b` keeps the others.
    pub fn select(&'static self, settings: &Settings) -> Result<Vec<&'static Component<T>>, Error> {
        let names = self.select_names(settings, &[])?;
        Ok(names.into_iter().filter_map(|name| self.component(name)).collect())
    }

    /// As [`Self::select`], with `plugins` ahead of the built-in components.
    pub fn select_names<'a>(
        &'static self,
        settings: &Settings,
        plugins: &[&'a str],
    ) -> Result<Vec<&'a str>, Error> {
        self.listing().select(settings, plugins)
    }

    /// The selected component with the highest priority. It is an error if none is selected.
    pub fn best(&'static self, settings: &Settings) -> Result<&'static Component<T>, Error> {
        self.select(settings)?.first().copied().ok_or_else(|| self.nothing_selected(settings))
    }

    /// Checks that a component which is needed for `purpose` is selected.
    pub fn require(
        &'static self,
        settings: &Settings,
        component: &'static str,
        purpose: &'static str,
    ) -> Result<(), Error> {
        if self.select_names(settings, &[])?.contains(&component) {
            return Ok(());
        }
        Err(Error::LeftOut {
            purpose,
            framework: self.name(),
            component,
            given: self.setting(settings),
        })
    }

    pub fn nothing_selected(&'static self, settings: &Settings) -> Error {
        let known = self.components.iter().map(|it| it.name.to_owned()).collect();
        Error::NothingSelected { framework: self.name(), known, given: self.setting(settings) }
    }

    pub fn component(&self, name: &str) -> Option<&'static Component<T>> {
        self.components.iter().copied().find(|component| component.name == name)
    }

    pub fn listing(&'static self) -> Listing {
        let describe = |it: &&Component<T>| Component::new(it.name, it.help, ()).with(it.params);
        Listing {
            selection: &self.selection,
            params: self.params,
            components: self.components.iter().map(describe).collect(),
            aliases: self.aliases,
            in_libpmix: self.in_libpmix,
        }
    }
}

/// The declarations of a framework, for listing. No component can be opened through it.
pub struct Listing {
    pub selection: &'static Param<List>,
    pub params: &'static [&'static Declaration],
    pub components: Vec<Component<()>>,
    aliases: &'static [(&'static str, &'static str)],
    pub(crate) in_libpmix: &'static [&'static str],
}

impl Listing {
    pub fn name(&self) -> &'static str {
        self.selection.declaration.name
    }

    pub(crate) fn declarations(&self) -> impl Iterator<Item = &'static Declaration> {
        let of_components = self.components.iter().flat_map(|component| component.params);
        [&self.selection.declaration]
            .into_iter()
            .chain(self.params.iter().chain(of_components).copied())
    }

    /// Returns whether the selection is a list of exclusions, and the names in the list.
    pub(crate) fn list(&self, settings: &Settings) -> Result<(bool, Vec<String>), Error> {
        let mut names = settings.get(self.selection)?.value.0;
        let excludes = names.first().is_some_and(|first| first.starts_with(['^', '!']));
        if excludes {
            names[0] = names[0][1..].trim().to_owned();
        }
        for name in &mut names {
            if let Some((_, ours)) = self.aliases.iter().find(|(alias, _)| alias == name) {
                *name = (*ours).to_owned();
            }
        }
        Ok((excludes, names))
    }

    pub fn select<'a>(
        &self,
        settings: &Settings,
        plugins: &[&'a str],
    ) -> Result<Vec<&'a str>, Error> {
        let built_in = self.components.iter().map(|it| it.name);
        let mut all: Vec<&str> = plugins.iter().copied().chain(built_in).collect();
        let (excludes, names) = self.list(settings)?;
        let mut named = Vec::new();
        for name in names {
            match all.iter().find(|it| **it == name) {
                Some(ours) if !named.contains(ours) => named.push(*ours),
                Some(_) => {}
                None if self.in_libpmix.contains(&name.as_str()) => {}
                None if excludes && !name.starts_with(['^', '!']) => {}
                None => {
                    let source = settings.text(&self.selection.declaration).source;
                    return Err(Error::UnknownComponent {
                        framework: self.name(),
                        known: all.into_iter().map(str::to_owned).collect(),
                        given: Setting { value: name, source },
                    });
                }
            }
        }
        if excludes || named.is_empty() {
            all.retain(|name| !named.contains(name));
            return Ok(all);
        }
        Ok(named)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub static DEPTH: Param<u32> = Param::new("toy_base_depth", "3", "").also(&["orte_depth"]);
    pub static TOY: Framework<()> = Framework::new(
        "toy",
        "",
        &[&Component::new("a", "", ()), &Component::new("b", "", ()), &Component::new("c", "", ())],
    )
    .with(&[&DEPTH.declaration])
    .also(&["game"], &[("bee", "b")])
    .shared_with_libpmix(&["theirs"]);

    fn select(list: &str) -> String {
        match TOY.select(&Settings::given(&[("toy", list)])) {
            Ok(selected) => selected.iter().map(|component| component.name).collect(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_list_includes_in_its_own_order_or_excludes() {
        assert_eq!(select(""), "abc");
        assert_eq!(select("c, a,c"), "ca");
        assert_eq!(select("^a,z"), "bc");
        assert_eq!(select("!bee"), "ac");
    }

    #[test]
    fn the_components_of_libpmix_do_not_count() {
        assert_eq!([select("theirs"), select("^theirs"), select("theirs,b")], ["abc", "abc", "b"]);
    }

    #[test]
    fn a_list_that_cannot_be_met_is_refused() {
        assert_eq!(select("a,z"), r#"toy has no component "z""#);
        assert_eq!(select("^a,^b"), r#"toy has no component "^b""#);
        let error = TOY.best(&Settings::given(&[("game", "^a,b,c")])).err().unwrap();
        assert_eq!(error.to_string(), r#""^a,b,c" leaves toy without a component"#);
    }
}
