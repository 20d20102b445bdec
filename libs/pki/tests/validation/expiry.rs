//! Which certificate of a chain ends first.

use pki::{Bundle, Expected, ValidationErrorKind};

use crate::Outcome;
use crate::company::{Company, Folder, now};

#[test]
fn only_the_certificates_on_the_best_path_count() -> Outcome {
    let folder = Folder::new()?;
    // The first to expire with the bundle, and without it.
    let cases: [(fn(&mut Company), _, _); 7] = [
        (|_| {}, "leaf", "leaf"),
        (|c| c.root.days = 3, "root", "leaf"),
        (|c| c.policy.days = 3, "policy", "policy"),
        (|c| c.presented.insert(0, "lapsed"), "leaf", "leaf"),
        (|c| c.presented.push("old"), "leaf", "leaf"),
        (|c| c.presented.extend(["cross", "root"]), "leaf", "leaf"),
        (|c| c.presented.push("cross"), "leaf", "cross"),
    ];
    for (change, with, without) in cases {
        let mut company = Company::default();
        change(&mut company);
        let (chain, trust) = folder.make(&company)?;
        assert_eq!(
            chain.first_to_expire(&trust, now()),
            folder.certificate(with)?
        );
        assert_eq!(
            chain.first_to_expire(&Bundle::default(), now()),
            folder.certificate(without)?
        );
    }
    Ok(())
}

#[test]
fn an_expired_intermediate_is_a_fault_with_no_bundle_too() -> Outcome {
    let mut company = Company::default();
    company.issuing.days = 1;
    let (chain, _) = Folder::new()?.make(&company)?;
    let error = pki::check_leaf(&chain, &Expected::default(), now())
        .err()
        .ok_or("it is valid")?;
    assert!(
        error.kind == ValidationErrorKind::Expired && error.message.contains("CN=issuing"),
        "{error}"
    );
    Ok(())
}
