//! Which node holds each index of the job.

use super::Index;
use super::error::Refusal;

/// `T` stands for the connection to a node.
pub struct Places<T>(Vec<Place<T>>);

struct Place<T> {
    holder: Option<T>,
    /// The host of the present or the last holder.
    host: Option<String>,
}

impl<T> Places<T> {
    /// Index 0 is that of the node that keeps the places, which runs on `host`.
    pub fn new(count: u32, host: String) -> Self {
        let mut places = Vec::from_iter((0..count).map(|_| Place { holder: None, host: None }));
        places[0].host = Some(host);
        Self(places)
    }

    /// Gives a node its place, and returns the index. A node that will take any gets the one that its
    /// host had before, then the one that it prefers, then one that nobody had, and then any free one.
    pub fn take(&mut self, wanted: Index, host: &str, holder: T) -> Result<usize, Refusal> {
        let is_free = |&index: &usize| index > 0 && self.0[index].holder.is_none();
        let index = match wanted {
            Index::Fixed(index) => match self.0.get(index as usize) {
                None => return Err(Refusal::OtherCounts),
                Some(_) if is_free(&(index as usize)) => index as usize,
                Some(place) => {
                    return Err(Refusal::Taken {
                        index,
                        host: place.host.clone().unwrap_or_default(),
                    });
                }
            },
            Index::Any(preferred) => {
                let order = |&index: &usize| {
                    let last = self.0[index].host.as_deref();
                    (last != Some(host), preferred != Some(index as u32), last.is_some())
                };
                (0..self.0.len()).filter(is_free).min_by_key(order).ok_or(Refusal::Full)?
            }
        };
        self.0[index] = Place { holder: Some(holder), host: Some(host.into()) };
        Ok(index)
    }

    /// Taking the holder out frees the place.
    pub fn holder(&mut self, index: usize) -> &mut Option<T> {
        &mut self.0[index].holder
    }

    pub fn take_all(&mut self) -> Vec<T> {
        self.0.iter_mut().filter_map(|place| place.holder.take()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_is_given_again_only_after_its_holder_has_left() {
        let mut places = Places::new(2, "a".into());
        assert_eq!(places.take(Index::Fixed(1), "b", ()), Ok(1));
        for (index, host) in [(0, "a"), (1, "b")] {
            let refusal = Refusal::Taken { index, host: host.into() };
            assert_eq!(places.take(Index::Fixed(index), "c", ()), Err(refusal));
        }
        assert_eq!(places.take(Index::Any(None), "c", ()), Err(Refusal::Full));
        places.holder(1).take();
        assert_eq!(places.take(Index::Fixed(1), "c", ()), Ok(1));
    }

    #[test]
    fn a_node_without_an_index_finds_its_old_place() {
        let mut places = Places::new(4, "a".into());
        assert_eq!(places.take(Index::Any(Some(3)), "b", ()), Ok(3));
        assert_eq!(places.take(Index::Any(Some(0)), "c", ()), Ok(1));
        places.take_all();
        assert_eq!(places.take(Index::Any(None), "d", ()), Ok(2));
        assert_eq!(places.take(Index::Any(Some(1)), "b", ()), Ok(3));
        assert_eq!(places.take(Index::Any(None), "e", ()), Ok(1));
    }
}
