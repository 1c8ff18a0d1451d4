package peers;

import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;

/** The part of an event that the keyed jobs read. */
public final class Sale {
  public long id;
  public long amount;
  public long ts;

  /** Set by {@link LocalKeys}. */
  public long key;

  static final class Reader extends AbstractDeserializationSchema<Sale> {
    private static final long serialVersionUID = 1L;

    private final String idField;

    Reader(String idField) {
      this.idField = idField;
    }

    @Override
    public Sale deserialize(byte[] message) throws IOException {
      var sale = new Sale();
      try (JsonParser json = Entry.JSON.createParser(message)) {
        json.nextToken();
        for (String field = json.nextFieldName(); field != null; field = json.nextFieldName()) {
          json.nextToken();
          if (field.equals(idField)) {
            sale.id = json.getLongValue();
          } else if (field.equals("amount")) {
            sale.amount = json.getLongValue();
          } else if (field.equals("ts")) {
            sale.ts = json.getLongValue();
          } else {
            json.skipChildren();
          }
        }
      }
      return sale;
    }
  }
}
