//! Splits a Redis command that has too many arguments for a script, where several do the same as one.

/// The arguments of each part after its key and options. It is a multiple of every command's item.
pub const ARGUMENTS_PER_PART: usize = 6_000;

/// The commands whose arguments are a list of items, each of which stands alone.
const SPLITTABLE: [&str; 17] = [
    "BF.MADD",
    "CMS.INCRBY",
    "GEOADD",
    "HDEL",
    "HMSET",
    "HSET",
    "LPUSH",
    "LPUSHX",
    "PFADD",
    "RPUSH",
    "RPUSHX",
    "SADD",
    "SREM",
    "TOPK.ADD",
    "XDEL",
    "ZADD",
    "ZREM",
];

/// `words` are the name, the key, and the rest.
pub fn split(words: &[Vec<u8>]) -> Option<impl Iterator<Item = impl Iterator<Item = &Vec<u8>>>> {
    let name = SPLITTABLE.into_iter().find(|name| name.as_bytes() == words[0])?;
    let options: &[&str] =
        if matches!(name, "ZADD" | "GEOADD") { &["NX", "XX", "GT", "LT", "CH"] } else { &[] };
    let is_option =
        |word: &&Vec<u8>| options.iter().any(|option| option.as_bytes().eq_ignore_ascii_case(word));
    let (head, items) =
        words.split_at(2 + words[2..].iter().take_while(is_option).take(options.len()).count());
    Some(items.chunks(ARGUMENTS_PER_PART).map(move |part| head.iter().chain(part)))
}
