//! Works out the types that are not yet known, such as that of the items of `[]`.

use crate::Type;

/// Types can double in size with each step of an expression, so all work on one is counted.
const STEPS_FOR_ONE_TYPE: usize = 128;

#[derive(Default)]
pub(crate) struct Unifier {
    solutions: Vec<Option<Type>>,
    /// What the present attempt has overwritten.
    trail: Vec<(usize, Option<Type>)>,
    steps: usize,
    pub overwhelmed: bool,
}

impl Unifier {
    pub(crate) fn unknown(&mut self) -> Type {
        self.solutions.push(None);
        Type::Unknown(self.solutions.len() - 1)
    }

    fn step(&mut self) -> bool {
        self.steps += 1;
        self.overwhelmed |= self.steps > STEPS_FOR_ONE_TYPE;
        !self.overwhelmed
    }

    /// Whether each type fits the one that is wanted. Only a success leaves anything solved.
    pub(crate) fn fit(&mut self, given: &[Type], wanted: &[Type]) -> bool {
        self.trail.clear();
        self.steps = 0;
        let fits = given.len() == wanted.len() && self.all_fit(given, wanted);
        while let Some((unknown, before)) = self.trail.pop_if(|_| !fits) {
            self.solutions[unknown] = before;
        }
        fits
    }

    fn all_fit(&mut self, given: &[Type], wanted: &[Type]) -> bool {
        given.iter().zip(wanted).all(|(given, wanted)| self.fits(given, wanted))
    }

    fn fits(&mut self, given: &Type, wanted: &Type) -> bool {
        match (given, wanted) {
            _ if !self.step() => false,
            (Type::Unknown(one), Type::Unknown(other)) if one == other => true,
            (other, &Type::Unknown(unknown)) | (&Type::Unknown(unknown), other) => self.solve(unknown, other),
            (Type::Dyn, _) | (_, Type::Dyn) => true,
            (Type::Null, other) | (other, Type::Null) => other.admits_null(),
            (Type::Container(one, given), Type::Container(other, wanted)) => {
                one == other && self.all_fit(given, wanted)
            }
            _ => given == wanted,
        }
    }

    fn solve(&mut self, unknown: usize, given: &Type) -> bool {
        let before = self.solutions[unknown].clone();
        let solution = match &before {
            Some(known) if self.fits(given, known) => more_general(given, known).clone(),
            Some(_) => return false,
            None => given.clone(),
        };
        if self.occurs(unknown, &solution) {
            // It is solved already, or is only another name for itself.
            return before.is_some() || matches!(solution, Type::Unknown(_));
        }
        self.solutions[unknown] = Some(solution);
        self.trail.push((unknown, before));
        true
    }

    fn occurs(&mut self, unknown: usize, within: &Type) -> bool {
        match within {
            _ if !self.step() => true,
            &Type::Unknown(other) => {
                other == unknown || self.solutions[other].clone().is_some_and(|known| self.occurs(unknown, &known))
            }
            Type::Container(_, parts) => parts.iter().any(|part| self.occurs(unknown, part)),
            _ => false,
        }
    }

    /// The type with all that is solved put in. At the end, what is not becomes `dyn`.
    pub(crate) fn resolve(&mut self, type_: &Type, is_final: bool) -> Type {
        self.steps = 0;
        self.substitute(type_, is_final)
    }

    fn substitute(&mut self, type_: &Type, is_final: bool) -> Type {
        match type_ {
            _ if !self.step() => Type::Dyn,
            &Type::Unknown(unknown) => match self.solutions[unknown].clone() {
                Some(known) => self.substitute(&known, is_final),
                None if is_final => Type::Dyn,
                None => type_.clone(),
            },
            Type::Container(container, parts) => {
                Type::Container(*container, parts.iter().map(|part| self.substitute(part, is_final)).collect())
            }
            _ => type_.clone(),
        }
    }
}

pub(crate) fn more_general<'a>(one: &'a Type, other: &'a Type) -> &'a Type {
    if covers(one, other) { one } else { other }
}

fn covers(one: &Type, other: &Type) -> bool {
    match (one, other) {
        (Type::Dyn | Type::Unknown(_), _) => true,
        (Type::Container(one, own), Type::Container(other, others)) => {
            one == other && own.iter().zip(others.iter()).all(|(own, other)| covers(own, other))
        }
        _ => one == other,
    }
}
