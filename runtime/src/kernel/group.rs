//! One tensor argument or output, in any of its forms.

use smallvec::SmallVec;

use crate::error::{Error, Result};

/// What stands for one argument or output: nothing, one item or a list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Group<T> {
    /// An optional argument or output that is absent.
    #[default]
    Absent,
    /// A `Tensor`.
    One(T),
    /// A `Tensor[]`.
    List(Vec<T>),
}

/// A group for each argument or output.
pub type Groups<T> = SmallVec<[Group<T>; 2]>;

impl<T> Group<T> {
    /// The items, however many.
    #[inline]
    pub fn items(&self) -> &[T] {
        match self {
            Self::Absent => &[],
            Self::One(item) => std::slice::from_ref(item),
            Self::List(items) => items,
        }
    }

    /// The items, mutably.
    #[inline]
    pub fn items_mut(&mut self) -> &mut [T] {
        match self {
            Self::Absent => &mut [],
            Self::One(item) => std::slice::from_mut(item),
            Self::List(items) => items,
        }
    }

    /// The items, by value.
    pub fn into_items(self) -> Vec<T> {
        match self {
            Self::Absent => Vec::new(),
            Self::One(item) => vec![item],
            Self::List(items) => items,
        }
    }

    /// A group of the same form that borrows the items.
    #[inline]
    pub fn as_ref(&self) -> Group<&T> {
        match self {
            Self::Absent => Group::Absent,
            Self::One(item) => Group::One(item),
            Self::List(items) => Group::List(items.iter().collect()),
        }
    }

    /// As [`Group::as_ref`], mutably.
    #[inline]
    pub fn as_mut(&mut self) -> Group<&mut T> {
        match self {
            Self::Absent => Group::Absent,
            Self::One(item) => Group::One(item),
            Self::List(items) => Group::List(items.iter_mut().collect()),
        }
    }

    /// A group of the same form that has each item's index in its place.
    pub(crate) fn indices(&self) -> Group<usize> {
        let mut indices = 0..;
        self.as_ref().map(|_| indices.next().unwrap_or(0))
    }

    /// A group of the same form with each item changed.
    #[inline]
    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> Group<U> {
        match self {
            Self::Absent => Group::Absent,
            Self::One(item) => Group::One(change(item)),
            Self::List(items) => Group::List(items.into_iter().map(change).collect()),
        }
    }

    /// As [`Group::map`], up to the first error.
    #[inline]
    pub fn try_map<U>(self, mut change: impl FnMut(T) -> Result<U>) -> Result<Group<U>> {
        Ok(match self {
            Self::Absent => Group::Absent,
            Self::One(item) => Group::One(change(item)?),
            Self::List(items) => Group::List(items.into_iter().map(change).collect::<Result<_>>()?),
        })
    }

    #[cold]
    fn mismatch(&self, expected: &str) -> Error {
        let found = match self {
            Self::Absent => "nothing",
            Self::One(_) => "one tensor",
            Self::List(_) => "a list",
        };
        Error::invalid(format!("expected {expected}, found {found}"))
    }
}

/// The typed forms of a [`Group`]: `T`, `Option<T>`, `Vec<T>` and `Option<Vec<T>>`.
pub trait FromGroup<T>: Sized {
    /// Converts the group. It is an error if the group has another form.
    fn from_group(group: Group<T>) -> Result<Self>;
}

impl<T> FromGroup<T> for T {
    #[inline]
    fn from_group(group: Group<T>) -> Result<Self> {
        match group {
            Group::One(item) => Ok(item),
            other => Err(other.mismatch("one tensor")),
        }
    }
}

impl<T> FromGroup<T> for Vec<T> {
    fn from_group(group: Group<T>) -> Result<Self> {
        match group {
            Group::List(items) => Ok(items),
            other => Err(other.mismatch("a list")),
        }
    }
}

impl<T> FromGroup<T> for Option<T> {
    fn from_group(group: Group<T>) -> Result<Self> {
        if matches!(group, Group::Absent) { Ok(None) } else { T::from_group(group).map(Some) }
    }
}

impl<T> FromGroup<T> for Option<Vec<T>> {
    fn from_group(group: Group<T>) -> Result<Self> {
        if matches!(group, Group::Absent) { Ok(None) } else { Vec::from_group(group).map(Some) }
    }
}

/// The reverse of [`FromGroup`].
pub trait IntoGroup<T> {
    /// Puts the items in a group.
    fn into_group(self) -> Group<T>;
}

impl<T> IntoGroup<T> for T {
    #[inline]
    fn into_group(self) -> Group<T> {
        Group::One(self)
    }
}

impl<T> IntoGroup<T> for Vec<T> {
    fn into_group(self) -> Group<T> {
        Group::List(self)
    }
}

impl<T> IntoGroup<T> for Option<T> {
    fn into_group(self) -> Group<T> {
        self.map_or(Group::Absent, Group::One)
    }
}

impl<T> IntoGroup<T> for Option<Vec<T>> {
    fn into_group(self) -> Group<T> {
        self.map_or(Group::Absent, Group::List)
    }
}
