//! One tensor argument or output of an op, which may be absent, one tensor or a list.

use smallvec::SmallVec;

use crate::error::{Error, Result};

/// One argument or output of an op: absent, one item or a list. An item is a tensor, or stands for one, as a meta does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Group<T> {
    /// An optional argument or output that is absent.
    #[default]
    Absent,
    /// The item of an argument or output that the spec declares as `Tensor`.
    One(T),
    /// The items of an argument or output that the spec declares as `Tensor[]`.
    List(Vec<T>),
}

/// The tensor arguments or the outputs of a call, as one `Group` for each that the spec declares.
pub type Groups<T> = SmallVec<[Group<T>; 2]>;

impl<T> Group<T> {
    /// The group's items as a slice, which is empty if the group is absent.
    #[inline]
    pub fn items(&self) -> &[T] {
        match self {
            Self::Absent => &[],
            Self::One(item) => std::slice::from_ref(item),
            Self::List(items) => items,
        }
    }

    /// The group's items as a mutable slice, which is empty if the group is absent.
    #[inline]
    pub fn items_mut(&mut self) -> &mut [T] {
        match self {
            Self::Absent => &mut [],
            Self::One(item) => std::slice::from_mut(item),
            Self::List(items) => items,
        }
    }

    /// The group's items as a vector, which is empty if the group is absent.
    pub fn into_items(self) -> Vec<T> {
        match self {
            Self::Absent => Vec::new(),
            Self::One(item) => vec![item],
            Self::List(items) => items,
        }
    }

    /// Borrows each item, and keeps whether the group is absent, one item or a list.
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

    /// Replaces each item by its position: 0, 1, 2 and so on. Mapping the result is like `enumerate` on a group.
    pub(crate) fn indices(&self) -> Group<usize> {
        let mut indices = 0..;
        self.as_ref().map(|_| indices.next().unwrap_or(0))
    }

    /// Applies `change` to each item, and keeps whether the group is absent, one item or a list.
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
    pub fn try_map<U, E>(self, mut change: impl FnMut(T) -> Result<U, E>) -> Result<Group<U>, E> {
        Ok(match self {
            Self::Absent => Group::Absent,
            Self::One(item) => Group::One(change(item)?),
            Self::List(items) => {
                Group::List(items.into_iter().map(change).collect::<Result<_, E>>()?)
            }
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
    /// Converts the group to this type. It is an error if it does not fit, as a list does not fit a single `T`.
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

/// A type that converts into a `Group`: `T`, `Option<T>`, `Vec<T>` or `Option<Vec<T>>`. [`FromGroup`] converts back.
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

/// Which of a generated kernel's optional tensor parameters a call leaves out.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Absent(u64);

impl Absent {
    pub(crate) fn among<'a, T: 'a>(parameters: impl IntoIterator<Item = &'a Group<T>>) -> Self {
        let bits = std::iter::zip(0..u64::BITS, parameters);
        Self(bits.map(|(bit, group)| u64::from(group.items().is_empty()) << bit).sum())
    }

    #[inline]
    pub(crate) fn contains(self, parameter: usize) -> bool {
        self.0.unbounded_shr(parameter as u32) & 1 == 1
    }
}
