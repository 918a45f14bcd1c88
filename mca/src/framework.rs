//! Frameworks, and the one parameter of each that selects its components.

use crate::{Declaration, Error, Setting, Settings};

/// One way to do a framework's job. `T` is whatever the framework needs to put it to work.
pub struct Component<T: 'static> {
    pub name: &'static str,
    pub params: &'static [&'static Declaration],
    pub implementation: T,
}

impl Component<()> {
    /// The component of a framework that has no second one, and so no trait yet.
    pub const fn sole(name: &'static str, params: &'static [&'static Declaration]) -> Self {
        Self { name, params, implementation: () }
    }
}

/// A concern, with its components in their default order of priority.
pub struct Framework<T: 'static> {
    /// Also the name of the parameter that selects among the components.
    pub name: &'static str,
    pub params: &'static [&'static Declaration],
    pub components: &'static [&'static Component<T>],
}

impl<T> Framework<T> {
    /// The components to use, best first and never none: `a,b` keeps only those, in that order,
    /// and `^a,b` or `!a,b` keeps the others.
    pub fn select(&self, settings: &Settings) -> Result<Vec<&'static Component<T>>, Error> {
        Ok(self
            .select_names(settings, &[])?
            .into_iter()
            .filter_map(|name| self.component(name))
            .collect())
    }

    /// As [`Self::select`], with `plugins` ahead of the built-in components.
    pub fn select_names<'a>(
        &self,
        settings: &Settings,
        plugins: &[&'a str],
    ) -> Result<Vec<&'a str>, Error> {
        let all: Vec<&str> =
            plugins.iter().copied().chain(self.components.iter().map(|it| it.name)).collect();
        let given = settings.text(self.name, "").to_text();
        let list = given.value.trim();
        let excluded = list.strip_prefix(['^', '!']);
        let names = excluded.unwrap_or(list).split(',').map(str::trim);
        let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        let known = || all.iter().map(|&name| name.to_owned()).collect();
        let unknown = |name: &str| Error::UnknownComponent {
            framework: self.name,
            known: known(),
            given: Setting { value: name.to_owned(), source: given.source.clone() },
        };

        let selected: Vec<_> = if excluded.is_some() || names.is_empty() {
            if let Some(name) = names.iter().find(|name| name.starts_with(['^', '!'])) {
                return Err(unknown(name));
            }
            all.iter().copied().filter(|name| !names.contains(name)).collect()
        } else {
            let find = |name: &&str| {
                all.iter().copied().find(|it| it == name).ok_or_else(|| unknown(name))
            };
            names.iter().map(find).collect::<Result<_, _>>()?
        };
        if selected.is_empty() {
            return Err(Error::NothingSelected { framework: self.name, known: known(), given });
        }
        Ok(selected)
    }

    /// The selected component of the highest priority.
    pub fn best(&self, settings: &Settings) -> Result<&'static Component<T>, Error> {
        Ok(self.select(settings)?[0])
    }

    pub fn component(&self, name: &str) -> Option<&'static Component<T>> {
        self.components.iter().copied().find(|component| component.name == name)
    }
}

/// What any framework declares, whatever its components do.
pub trait Catalog: Sync {
    fn name(&self) -> &'static str;
    fn param(&self, name: &str) -> Option<&'static Declaration>;
}

impl<T: Sync> Catalog for Framework<T> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn param(&self, name: &str) -> Option<&'static Declaration> {
        let of_components = self.components.iter().flat_map(|component| component.params);
        self.params.iter().chain(of_components).copied().find(|param| param.name == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::tests::gather;

    static TOY: Framework<()> = Framework {
        name: "toy",
        params: &[],
        components: &[
            &Component::sole("a", &[]),
            &Component::sole("b", &[]),
            &Component::sole("c", &[]),
        ],
    };

    fn select(list: &str) -> String {
        match TOY.select(&gather(&[], &[("toy", list)]).unwrap()) {
            Ok(selected) => selected.iter().map(|component| component.name).collect(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_list_includes_in_its_own_order_or_excludes() {
        assert_eq!(select(""), "abc");
        assert_eq!(select("c, a"), "ca");
        assert_eq!(select("^a,z"), "bc");
        assert_eq!(select("!b"), "ac");
    }

    #[test]
    fn a_list_that_cannot_be_met_is_refused() {
        assert_eq!(select("a,z"), r#"toy has no component "z""#);
        assert_eq!(select("^a,^b"), r#"toy has no component "^b""#);
        assert_eq!(select("^a,b,c"), r#""^a,b,c" leaves toy without a component"#);
    }
}
